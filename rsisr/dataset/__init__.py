"""Training data: building, storing and degrading it. `store` and `simulate` need no rasterio."""
