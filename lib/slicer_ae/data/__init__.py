"""A user's files and declarations, read into one manifest and then into arrays."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)  # the names in __init__.pyi
