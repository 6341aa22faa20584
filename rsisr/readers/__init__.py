"""Any file that a user holds, read as a Scene."""

from rsisr.readers.finding import find_products, find_sentinel2, is_folder, source_stem
from rsisr.readers.landsat import open_scene
from rsisr.readers.locations import file_name, is_virtual
from rsisr.readers.rasters import RESULT_TAG
from rsisr.readers.scene import Layer, QualityLayer, Scene
from rsisr.readers.sentinel2 import open_sentinel2
from rsisr.readers.stacks import open_layer, open_raster
from rsisr.readers.stamps import result_tags_of, stamps_of

__all__ = [
    "RESULT_TAG",
    "Layer",
    "QualityLayer",
    "Scene",
    "file_name",
    "find_products",
    "find_sentinel2",
    "is_folder",
    "is_virtual",
    "open_layer",
    "open_raster",
    "open_scene",
    "open_sentinel2",
    "result_tags_of",
    "source_stem",
    "stamps_of",
]
