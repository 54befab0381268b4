from .data.cohorts import load_cohort as load_cohort
from .data.images import load_images as load_images
from .data.tables import load_table as load_table
from .errors import InputError as InputError
from .estimators.dual_loss import DualLossAutoencoder as DualLossAutoencoder
from .estimators.paper import Autoencoder as Autoencoder
from .estimators.serialization import load as load
from .estimators.slicer import Slicer as Slicer
from .reporting.protocols import compare_classifiers as compare_classifiers
from .reporting.protocols import compare_features as compare_features

__version__: str
