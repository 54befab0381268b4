"""What a notebook imports: its parameters, inputs, outputs, plots and exercises."""

from lazy_loader import attach_stub

from ..optimized.device import get_device as get_device
from ..utils.files import NOTEBOOK_DIRECTORY as NOTEBOOK_DIRECTORY
from ..utils.versions import get_versions as get_versions

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)  # the names in __init__.pyi
