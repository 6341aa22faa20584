"""Landsat 8/9 as the simulation, the matching and the scores all take it to be."""

# Gaussian σ, on top of Sentinel-2's own blur.
BLUR_METRES = 13.5
PAN_BLUR_METRES = 7.0
# Reflectance, as benchmarks/sensor.py finds it on calm water.
NOISE = 0.00027
PAN_NOISE = 0.0004
PAN_MIX = (0.08, 0.5, 0.42, 0.0)  # of blue, green, red and NIR
