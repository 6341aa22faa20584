"""Networks, their recipes and their weights. Nothing here needs rasterio."""
