"""How two rasters of one place differ: by a shift, and by each band's gain and offset."""
