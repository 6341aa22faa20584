"""The pieces in which everything is scored, so that memory does not follow the size of the data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rsisr.grids.arrays import Mask, Values
from rsisr.grids.box import Box

BORDER = 6  # input pixels that no score counts: every method has to guess there
CONTEXT = 24  # input pixels around a window that a model is shown
SAMPLED_WINDOWS = 32


@dataclass(frozen=True)
class Window:
    """The truth and every method's result, [bands, h, w], for one piece of ground."""

    file: str
    truth: Values
    valid: Mask
    results: dict[str, Values]
    # Each result blurred back to its input, less that input: [bands, valid input pixels].
    residuals: dict[str, Values]

    def middle(self, side: int) -> "Window":
        """A copy of at most `side` × `side` pixels."""
        top, left = (max(0, length - side) // 2 for length in self.valid.shape)
        part = ..., slice(top, top + side), slice(left, left + side)
        results = {method: result[part].copy() for method, result in self.results.items()}
        return Window(self.file, self.truth[part].copy(), self.valid[part].copy(), results, {})


def without_border(box: Box, border: int) -> Box:
    """A small box keeps its middle half."""
    return box.padded(-min(border, max(0, min(box.shape)) // 4))


def divide(box: Box, side: int) -> list[Box]:
    """Nearly equal parts, none longer than `side`."""
    if box.is_empty:
        return []
    rows, columns = (
        np.linspace(start, end, -((start - end) // side) + 1).round().astype(int).tolist()
        for start, end in ((box.top, box.bottom), (box.left, box.right))
    )
    return [
        Box(top, left, bottom, right)
        for top, bottom in pairwise(rows)
        for left, right in pairwise(columns)
    ]


def sample(boxes: list[Box], usable: Callable[[Box], Mask]) -> tuple[list[Box], str]:
    """A fixed, evenly spread choice of the boxes that hold data, and a note that says so."""
    chosen: list[Box] = []
    for tried, box in enumerate(_spread(boxes)):
        if len(chosen) == SAMPLED_WINDOWS:
            height, width = box.shape
            return sorted(chosen), (
                f"Scored on a fixed sample: the {len(chosen)} windows with data among {tried} "
                f"spread over all {len(boxes)}, each about {height} × {width} pixels."
            )
        if usable(box).any():
            chosen.append(box)
    return sorted(chosen), "Scored on all the ground that has data."


def _spread(boxes: list[Box]) -> Iterator[Box]:
    """In steps of the golden ratio, so that however many are taken they cover the whole list."""
    places = np.arange(len(boxes)) * 0.6180339887 % 1
    return (boxes[index] for index in places.argsort().argsort())
