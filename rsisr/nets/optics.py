"""Landsat 8/9 as the simulation, the matching and the scores all take it to be."""

# Gaussian σ beyond Sentinel-2's own 5.2 m. Blurs add in squares: Landsat's own are 13 m and 6 m.
BLUR_METRES = 12.0
PAN_BLUR_METRES = 12**0.5  # at 10 m, the filter [0.06, 0.88, 0.06]
# In reflectance.
NOISE = 0.0003
PAN_NOISE = 0.0006
PAN_MIX = (0.08, 0.5, 0.42, 0.0)  # of blue, green, red and NIR
