"""The training loop. It imports without rasterio, so that it runs on a bare GPU machine."""
