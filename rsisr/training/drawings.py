"""A run's loss curves and sample picture, as PNG bytes."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from rsisr import pictures
from rsisr.nets.wrapper import Upscaler
from rsisr.training.batches import Batch
from rsisr.training.validation import predict

_PLOT = 300, 200
_INSET = 18
_SAMPLES, _SAMPLE_SIDE, _ZOOM = 3, 120, 2


def draw_curves(log: Sequence[dict[str, float]]) -> bytes:
    """One panel for each column of the log, against the step."""
    columns = list({column: None for row in log for column in row if column != "step"})
    points = ([(row["step"], row[column]) for row in log if column in row] for column in columns)
    return _png(pictures.sheet(columns, [[_plot(np.array(curve)) for curve in points]]))


def _plot(points: NDArray[np.float64]) -> NDArray[np.uint8]:
    least, most = points.min(0), points.max(0)
    shares = (points - least) / np.where(most > least, most - least, 1)
    places = _INSET + np.abs((0, 1) - shares) * (np.array(_PLOT) - 2 * _INSET)
    image = Image.new("RGB", _PLOT, "whitesmoke")
    pen = ImageDraw.Draw(image)
    pen.line(places.ravel().tolist(), "steelblue", 2)
    for x, y in places:
        pen.ellipse((x - 2, y - 2, x + 2, y + 2), "steelblue")
    pen.text((2, 2), f"{most[1]:.4g}", "black")
    pen.text((2, _PLOT[1] - 2), f"{least[1]:.4g}", "black", anchor="ld")
    pen.text((_PLOT[0] - 2, _PLOT[1] - 2), f"step {most[0]:.0f}", "black", anchor="rd")
    return np.asarray(image)


def draw_samples(model: Upscaler, images: Sequence[Batch]) -> bytes:
    rows = []
    for image in images[:: -(-len(images) // _SAMPLES)]:
        height, width = (min(side, _SAMPLE_SIDE) for side in image.target.shape[-2:])
        versions = model.cubic(image.pixels), predict(model, image, False), image.target
        crops = [version[0, :, :height, :width].cpu().numpy() for version in versions]
        limits = pictures.stretch_limits(crops[-1])
        rows.append([pictures.to_rgb(c, limits).repeat(_ZOOM, 0).repeat(_ZOOM, 1) for c in crops])
    return _png(pictures.sheet(["cubic", model.recipe.name, "target"], rows))


def _png(picture: Image.Image) -> bytes:
    content = io.BytesIO()
    picture.save(content, "PNG")
    return content.getvalue()
