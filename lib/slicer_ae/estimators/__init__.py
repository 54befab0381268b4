"""The scikit-learn face of the models. Keras is imported only when a network is built."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)  # the names in __init__.pyi
