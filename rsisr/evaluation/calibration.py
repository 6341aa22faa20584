"""How well an expected error σ describes the errors that were made."""

from statistics import NormalDist

import numpy as np

from rsisr.grids.arrays import Values

# The shares of normal errors whose intervals are checked. That of 0.9 is ±1.645 σ.
LEVELS = tuple(f"{twentieths / 20:g}" for twentieths in range(1, 20))
_WIDTHS = np.array([NormalDist().inv_cdf((1 + float(level)) / 2) for level in LEVELS])
# Pixels are ranked in bins of σ, each 0.4% wide, so that the windows of a file can be pooled.
_BINS, _BINS_PER_DECADE, _LARGEST_DECADE = 6000, 600, 2


class Calibration:
    """Running counts for one method on one file."""

    def __init__(self, bands: int) -> None:
        self._within = np.zeros(len(LEVELS))
        self._counts, self._squares = np.zeros((2, bands, _BINS))  # the largest σ first

    def add(self, errors: Values, sigmas: Values) -> None:
        """[bands, pixels]. A pixel with no σ above zero is left out."""
        known = (sigmas > 0).all(0)
        errors, sigmas = np.abs(errors[:, known]), sigmas[:, known]
        self._within += [np.count_nonzero(errors <= width * sigmas) for width in _WIDTHS]
        ranks = (_LARGEST_DECADE - np.log10(sigmas)) * _BINS_PER_DECADE
        for band, bins in enumerate(ranks.clip(0, _BINS - 1).astype(int)):
            self._counts[band] += np.bincount(bins, minlength=_BINS)
            self._squares[band] += np.bincount(bins, errors[band] ** 2, _BINS)

    def scores(self) -> dict[str, float]:
        """The two measures, and the share of errors in the interval of each of `LEVELS`."""
        if not self._counts.any():
            return {}
        found = dict(zip(LEVELS, (self._within / self._counts.sum()).tolist(), strict=True))
        counts, squares = (
            np.pad(sums, ((0, 0), (1, 0))).cumsum(1) for sums in (self._counts, self._squares)
        )
        held = [
            np.interp(pixels[-1] / 10, pixels, total) / total[-1]
            for pixels, total in zip(counts, squares, strict=True)
            if total[-1]
        ]
        top_tenth = {"top_tenth": float(np.mean(held))} if held else {}
        return found | {"coverage": found["0.9"]} | top_tenth
