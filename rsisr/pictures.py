"""Bands as true colour, and panels side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Limits = tuple[NDArray[np.float64], NDArray[np.float64]]
Mask = NDArray[np.bool_]

_GAP = 6
_TITLE_HEIGHT = 26


def _colours(pixels: NDArray[Any]) -> NDArray[Any]:
    """Red, green and blue of blue-first bands; an RGB image as it is; else grey."""
    order = [2, 1, 0] if len(pixels) > 3 else [0, 1, 2] if len(pixels) == 3 else [0, 0, 0]
    return pixels[order]


def stretch_limits(pixels: NDArray[Any], valid: Mask | None = None) -> Limits:
    """Black and white. Each colour has its own black, which removes haze."""
    values = _colours(pixels).reshape(3, -1) if valid is None else _colours(pixels)[:, valid]
    if not values.size:
        return np.zeros(3), np.ones(3)
    black, white = np.percentile(values[:, :: 1 + values.shape[1] // 100_000], (0.5, 99), axis=1)
    return black, black + ((white - black).max() or 1)


def to_rgb(pixels: NDArray[Any], limits: Limits, valid: Mask | None = None) -> NDArray[np.uint8]:
    """[bands, h, w] to [h, w, 3]."""
    black, white = limits
    level = np.nan_to_num((_colours(pixels).transpose(1, 2, 0) - black) / (white - black))
    rgb: NDArray[np.uint8] = np.rint(255 * level.clip(0, 1) ** 0.7).astype(np.uint8)
    return rgb if valid is None else rgb * valid[..., None]


def sheet(titles: Sequence[str], rows: Sequence[Sequence[NDArray[np.uint8]]]) -> Image.Image:
    """Rows of RGB panels under one row of titles."""
    height, width = np.max([panel.shape[:2] for row in rows for panel in row], axis=0).tolist()
    font = ImageFont.load_default(15)
    width = max(width, *(round(font.getlength(title)) + _GAP for title in titles))
    size = len(titles) * (width + _GAP) - _GAP, _TITLE_HEIGHT + len(rows) * (height + _GAP) - _GAP
    picture = Image.new("RGB", size, "white")
    for column, title in enumerate(titles):
        left = column * (width + _GAP)
        ImageDraw.Draw(picture).text((left + 2, 4), title, "black", font)
        for index, row in enumerate(rows):
            top = _TITLE_HEIGHT + index * (height + _GAP)
            picture.paste(Image.fromarray(row[column]), (left, top))
    return picture
