"""Small networks that work on any model's result: guides, further bands and uncertainty.

They count in reflectance, in which no offset matters. A fine image is held as its sub-pixels,
[batch, bands, 9, rows, columns], and a coarse one has a border of at least `MARGIN` around that.
"""

from torch import nn

from rsisr.nets.stages.further import FurtherBand
from rsisr.nets.stages.fusion import Fusion
from rsisr.nets.stages.uncertainty import Uncertainty


class Stages(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fusion, self.further, self.uncertainty = Fusion(), FurtherBand(), Uncertainty()
