"""The named data sets: their downloads, the subsets built from them, and synthetic phantoms."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)  # the names in __init__.pyi
