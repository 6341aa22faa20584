"""The files of a run. Each is replaced whole, so a kill at any moment leaves a usable set."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rsisr import pictures
from rsisr.nets.wrapper import Upscaler
from rsisr.training.batches import Batch
from rsisr.training.validation import predict
from rsisr.writers.publish import claimed, output_errors, published

_SAMPLES, _SAMPLE_SIDE, _ZOOM = 3, 120, 2


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best = path / "best.safetensors"
        self.checkpoint = path / "checkpoint.safetensors"
        self.log = path / "log.csv"
        self.curves = path / "curves.png"
        self.samples = path / "samples.png"

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep a second run out."""
        with output_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        with claimed(self.path / "run", overwrite=True):
            yield

    def write(self, path: Path, content: bytes) -> None:
        with published(path, overwrite=True) as partial:
            partial.write_bytes(content)

    def write_log(self, rows: Sequence[dict[str, float]]) -> None:
        """The table, and a chart of each of its columns against the step."""
        from matplotlib.figure import Figure

        columns, text = list({column: None for row in rows for column in row}), io.StringIO()
        writer = csv.DictWriter(text, columns)
        writer.writeheader()
        writer.writerows({column: f"{value:.7g}" for column, value in row.items()} for row in rows)
        self.write(self.log, text.getvalue().encode())
        columns.remove("step")
        figure = Figure((3.2 * len(columns), 2.6))
        spacing = {"left": 0.2 / len(columns), "right": 0.98, "bottom": 0.2, "wspace": 0.35}
        panels = figure.subplots(1, len(columns), squeeze=False, gridspec_kw=spacing)[0]
        for panel, column in zip(panels, columns, strict=True):
            logged = [row for row in rows if column in row]
            panel.plot([row["step"] for row in logged], [row[column] for row in logged], ".-")
            panel.set(title=column, xlabel="step")
        with published(self.curves, overwrite=True) as partial:
            figure.savefig(partial, format="png")

    def write_samples(self, model: Upscaler, images: Sequence[Batch]) -> None:
        rows = []
        for image in images[:: -(-len(images) // _SAMPLES)]:
            height, width = (min(side, _SAMPLE_SIDE) for side in image.target.shape[-2:])
            versions = model.cubic(image.pixels), predict(model, image), image.target
            crops = [version[0, :, :height, :width].cpu().numpy() for version in versions]
            limits = pictures.stretch_limits(crops[-1])
            panels = [pictures.to_rgb(crop, limits) for crop in crops]
            rows.append([panel.repeat(_ZOOM, 0).repeat(_ZOOM, 1) for panel in panels])
        with published(self.samples, overwrite=True) as partial:
            pictures.sheet(["cubic", model.recipe.name, "target"], rows).save(partial, "PNG")
