"""Whose band numbers the pixels follow: the visible bands correlate strongly, and NIR much less."""

import numpy as np

from rsisr.grids.arrays import Values
from rsisr.readers.sensors import OLI, TM, Instrument

_FEWEST_PIXELS = 1000
_ALIKE, _UNLIKE = 0.8, 0.7
_CLEAR_LEAD = 0.1


def evident_instrument(values: Values) -> Instrument | None:
    """From samples [5, n] of bands 1 to 5. None unless the break before NIR is clear."""
    if values.shape[1] < _FEWEST_PIXELS or not np.ptp(values, axis=1).all():
        return None
    *visible, before_4, before_5 = np.diag(np.corrcoef(values), 1)
    if min(visible) > _ALIKE:
        if before_4 < min(_UNLIKE, before_5 - _CLEAR_LEAD):
            # Over open water green and red part ways too, but there the later band is the darker.
            third, fourth = np.percentile(values[2:4], 90, axis=1)
            return TM if fourth > third else None
        if before_4 > _ALIKE and before_5 < _UNLIKE:
            return OLI
    return None
