"""Any file or array that a user holds, read as a Scene."""

from rsisr.readers.array import layer_from_array, scene_from_array, sentinel2_from_array
from rsisr.readers.finding import (
    are_one_product,
    files_around,
    find_products,
    find_sentinel2,
    source_stem,
    stamps_of,
)
from rsisr.readers.landsat import open_scene
from rsisr.readers.locations import file_name, is_folder, is_virtual
from rsisr.readers.rasters import RESULT_TAG, result_tags_of
from rsisr.readers.scene import Layer, QualityLayer, Scene
from rsisr.readers.sentinel2 import open_sentinel2, sentinel2_extent
from rsisr.readers.stack import open_layer, open_raster

__all__ = [
    "RESULT_TAG",
    "Layer",
    "QualityLayer",
    "Scene",
    "are_one_product",
    "file_name",
    "files_around",
    "find_products",
    "find_sentinel2",
    "is_folder",
    "is_virtual",
    "layer_from_array",
    "open_layer",
    "open_raster",
    "open_scene",
    "open_sentinel2",
    "result_tags_of",
    "scene_from_array",
    "sentinel2_extent",
    "sentinel2_from_array",
    "source_stem",
    "stamps_of",
]
