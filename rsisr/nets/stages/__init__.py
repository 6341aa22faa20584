"""Small networks that work on any model's result: guides, further bands and uncertainty.

They count in reflectance, in which no offset matters. A fine image is held as its sub-pixels,
[batch, bands, 9, rows, columns], and a coarse one has a border of at least `MARGIN` around that.
"""
