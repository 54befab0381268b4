from .cells import IMAGE as IMAGE
from .images import load_images as load_images
from .options import ReadOptions as ReadOptions
from .rows import gather as gather
from .rows import gather_new as gather_new
from .schema import InputSchema as InputSchema
from .tables import load_table as load_table
