"""Faster implementations of the reference models, and everything that depends on the device."""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)  # the names in __init__.pyi
