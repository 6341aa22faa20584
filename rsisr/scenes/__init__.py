"""Any file that a user holds, read as a Scene."""

from rsisr.scenes.finding import find_products, find_sentinel2, source_stem
from rsisr.scenes.landsat import open_scene
from rsisr.scenes.scene import Layer, QualityLayer, Scene
from rsisr.scenes.sentinel2 import open_sentinel2
from rsisr.scenes.stacks import open_layer, open_raster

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
