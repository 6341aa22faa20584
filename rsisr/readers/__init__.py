"""Any file that a user holds, read as a Scene."""

from rsisr.readers.finding import find_products, find_sentinel2, source_stem
from rsisr.readers.landsat import open_scene
from rsisr.readers.scene import Layer, QualityLayer, Scene
from rsisr.readers.sentinel2 import open_sentinel2
from rsisr.readers.stacks import open_layer, open_raster

__all__ = [
    "Layer",
    "QualityLayer",
    "Scene",
    "find_products",
    "find_sentinel2",
    "open_layer",
    "open_raster",
    "open_scene",
    "open_sentinel2",
    "source_stem",
]
