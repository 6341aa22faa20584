"""What an evaluation finds, and how its figures are named and printed."""

from typing import Any, Literal, NamedTuple

import msgspec

Form = Literal["dataset", "reference", "pan", "series"]
Scores = dict[str, float | None]

CUBIC = "cubic"
LINEAR = "linear"


class Measure(NamedTuple):
    key: str
    label: str
    pattern: str
    higher_is_better: bool = False
    ideal: float | None = None  # if neither higher nor lower is better

    def shortfall(self, value: float) -> float:
        if self.ideal is not None:
            return abs(value - self.ideal)
        return -value if self.higher_is_better else value


MEASURES = (
    Measure("gain_db", "gain dB", "+.2f", True),
    Measure("psnr", "PSNR", ".2f", True),
    Measure("ssim", "SSIM", ".4f", True),
    Measure("fsim", "FSIM", ".4f", True),
    Measure("rmse", "RMSE", ".5f"),
    Measure("sam", "SAM", ".3f"),
    Measure("ergas", "ERGAS", ".3f"),
    Measure("lsd_error", "LSD", ".5f"),
    Measure("ndvi_error", "NDVI", ".4f"),
    Measure("nbr_error", "NBR", ".4f"),
    Measure("ndmi_error", "NDMI", ".4f"),
    Measure("mndwi_error", "MNDWI", ".4f"),
    Measure("consistency", "consistency", ".5f"),
    Measure("lpips", "LPIPS", ".4f"),
    Measure("coverage", "within 1.645 σ", ".1%", ideal=0.9),
    Measure("top_tenth", "σ's top tenth", ".1%", True),
)


class Fit(msgspec.Struct, frozen=True):
    """Reference ≈ gain × scene + offset in stored units, once the scene is moved by `shift_m`."""

    shift_m: tuple[float, float]  # east, north
    gains: tuple[float, ...]
    offsets: tuple[float, ...]


class Evaluation(msgspec.Struct, frozen=True):
    form: Form
    subject: str
    against: str
    files: int
    pixels: int
    scores: dict[str, Scores]  # by method, then by measure
    file_gains: dict[str, dict[str, float]]  # by file, then by method
    unavailable: dict[str, str]  # why, for each measure that has no figure
    notes: list[str]
    fit: Fit | None = None
    # By method that has σ, then by the share of errors that an interval should hold: what it does.
    calibration: dict[str, Scores] = {}
    # Further tables: "swir", "simulated_pan", "guides" and "guides_swir".
    sections: dict[str, "Evaluation"] = {}

    @property
    def measures(self) -> list[Measure]:
        """Those that have figures."""
        keys = self.scores[CUBIC].keys() - self.unavailable.keys()
        return [measure for measure in MEASURES if measure.key in keys]

    @property
    def title(self) -> str:
        return f"{self.subject} against {self.against}"

    @property
    def remarks(self) -> list[str]:
        """The notes, then one line for each reason that measures are missing."""
        labels: dict[str, list[str]] = {}
        for measure in MEASURES:
            if why := self.unavailable.get(measure.key):
                labels.setdefault(why, []).append(measure.label)
        return self.notes + [
            f"{', '.join(names)} unavailable: {why}" for why, names in labels.items()
        ]

    def cells(self, measure: Measure) -> list[tuple[str, bool]]:
        """Each method's figure as text, and whether it is the best."""
        values = [scores[measure.key] for scores in self.scores.values()]
        known = [value for value in values if value is not None]
        best = min(known, key=measure.shortfall, default=None)
        return [
            ("-", False) if value is None else (format(value, measure.pattern), value == best)
            for value in values
        ]

    def rows(self) -> list[list[str]]:
        """A heading, then a row for each method."""
        columns = [["method", *self.scores]] + [
            [measure.label, *(text for text, _ in self.cells(measure))] for measure in self.measures
        ]
        return [list(row) for row in zip(*columns, strict=True)]

    def as_dict(self) -> dict[str, Any]:
        record: dict[str, Any] = msgspec.to_builtins(self)
        return record
