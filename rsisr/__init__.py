"""Turn 30 m Landsat scenes into 10 m GeoTIFFs on the Sentinel-2 grid."""

__version__ = "0.1.0"
