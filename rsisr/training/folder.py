"""The files of a run. Each is replaced whole, so a kill at any moment leaves a usable set."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rsisr.writers.publish import claimed, output_errors, published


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

    def write_log(self, rows: list[dict[str, float]]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, list({column: None for row in rows for column in row}))
        writer.writeheader()
        writer.writerows({column: f"{value:.7g}" for column, value in row.items()} for row in rows)
        self.write(self.log, text.getvalue().encode())
