"""An evaluation as one web page that needs no other file."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib import resources
from itertools import cycle, product, starmap
from string import Template

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

from rsisr.evaluation.calibration import LEVELS
from rsisr.evaluation.results import Evaluation, Measure
from rsisr.evaluation.scoring import EXHIBIT_SIDE, Picture, Window
from rsisr.grids.arrays import Floats, Values

FREQUENCIES = np.linspace(0.02, 0.5, 25)  # cycles a pixel
_REFERENCE = "reference"
_NODATA_GREY = 128
# Black and grey, then Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#000", "#999", "#e69f00", "#0072b2", "#009e73", "#d55e00", "#cc79a7", "#56b4e9")
_LINES = tuple(product(("solid", "dashed", "dotted"), _COLOURS))


def render_report(
    evaluation: Evaluation, exhibits: Sequence[Window], band_names: tuple[str, ...]
) -> str:
    page = Template(resources.files("rsisr.evaluation").joinpath("report.html").read_text("utf-8"))
    sections = (
        f"<h2>Against {escape(section.against)}</h2>{_score_table(section)}"
        + _calibration(section, is_open=False)
        for section in evaluation.sections.values()
    )
    return page.substitute(
        title=escape(evaluation.title),
        scores=_score_table(evaluation)
        + _calibration(evaluation, is_open=True)
        + "".join(sections),
        exhibits="".join(_exhibit(window, n, band_names) for n, window in enumerate(exhibits, 1)),
        files=_file_table(evaluation) if evaluation.files > 1 else "",
    )


def _table(headings: Iterable[str], rows: Iterable[tuple[str, Sequence[tuple[str, bool]]]]) -> str:
    head = "".join(f"<th>{escape(heading)}</th>" for heading in headings)
    body = "".join(
        f"<tr><th>{escape(label)}</th>"
        + "".join(f"<td><b>{text}</b></td>" if best else f"<td>{text}</td>" for text, best in cells)
        + "</tr>"
        for label, cells in rows
    )
    return f'<div class="wide"><table><tr><th></th>{head}</tr>{body}</table></div>'


def _score_table(evaluation: Evaluation) -> str:
    measures = evaluation.measures
    rows = zip(*map(evaluation.cells, measures), strict=True)
    remarks = "".join(f"<li>{escape(remark)}</li>" for remark in evaluation.remarks)
    table = _table(map(_heading, measures), zip(evaluation.scores, rows, strict=True))
    return f"{table}<ul>{remarks}</ul>"


def _heading(measure: Measure) -> str:
    aim = "↑" if measure.higher_is_better else "↓"
    return f"{measure.label}\N{NO-BREAK SPACE}{aim}" if measure.ideal is None else measure.label


def _calibration(evaluation: Evaluation, is_open: bool) -> str:
    if not evaluation.calibration:
        return ""
    expected = 100 * np.array(LEVELS, float)
    lines = {"ideal": expected} | {
        method: 100 * np.array([*observed.values()])
        for method, observed in evaluation.calibration.items()
    }
    chart = _chart(lines, expected, "expected coverage, %", "observed coverage, %")
    return (
        f"<details{' open' * is_open}><summary>Calibration of σ</summary><p>The share of errors "
        "that each interval of σ holds. Under the ideal line σ is too small; above it, too large."
        f'</p><div class="calibration">{chart}</div></details>'
    )


def _file_table(evaluation: Evaluation) -> str:
    def cell(gains: dict[str, float], method: str) -> tuple[str, bool]:
        gain = gains.get(method)
        return "" if gain is None else f"{gain:+.2f}", gain == max(gains.values())

    rows = (
        (file, [cell(gains, method) for method in evaluation.scores])
        for file, gains in evaluation.file_gains.items()
    )
    table = _table(evaluation.scores, rows)
    return f"<hr><details><summary>Each file's gain over cubic, dB</summary>{table}</details>"


def _exhibit(window: Window, number: int, band_names: tuple[str, ...]) -> str:
    truth, pictures = window.true_colour(band_names)
    maps, brightest = _error_maps(window)
    figures = "".join(f"<div>{''.join(starmap(_figure, each.items()))}</div>" for each in maps)
    height, width = window.valid.shape
    return (
        f'<section style="--aspect:{width / height:.3f}">'
        f"<h2>Window {number}: {escape(window.file)}</h2>"
        f'<div class="columns">{_slider(pictures | {_REFERENCE: truth})}'
        f"<div>{_spectra(window, band_names)}</div></div>"
        f"<h3>Error maps{', and σ' * bool(window.sigmas)}</h3><p>RMS over the bands, from black "
        f"at 0 to pale yellow at {brightest:.3g}. Grey has no data.</p>"
        f'<div class="maps">{figures}</div></section>'
    )


def _figure(caption: str, picture: Picture) -> str:
    return f"<figure>{_image(picture, caption)}<figcaption>{escape(caption)}</figcaption></figure>"


def _error_maps(window: Window) -> tuple[list[dict[str, Picture]], float]:
    """Each result's error and any σ, by caption, and the error that is brightest in all of them."""

    def rms(image: Values) -> Values:
        return np.asarray(np.sqrt((image**2).mean(0)))

    def coloured(image: Values) -> Picture:
        rgb = colormaps["inferno"](image / brightest, bytes=True)[..., :3]
        return np.where(window.valid[..., None], rgb, _NODATA_GREY)

    errors = {method: rms(result - window.truth) for method, result in window.results.items()}
    brightest = max(float(np.percentile(error, 99.5)) for error in errors.values()) or 1.0
    maps = {method: {f"{method}: error": coloured(error)} for method, error in errors.items()}
    for method, sigma in window.sigmas.items():
        maps[method][f"{method}: σ"] = coloured(rms(sigma))
    return [*maps.values()], brightest


def _slider(pictures: dict[str, Picture]) -> str:
    """It starts with cubic on the left and the last method on the right."""

    def side(name: str, shown: int) -> tuple[str, str]:
        options = "".join(
            f"<option{' selected' * (index == shown)}>{escape(method)}</option>"
            for index, method in enumerate(pictures)
        )
        image = _image(list(pictures.values())[shown], name)
        return image, f'<select aria-label="{name} picture">{options}</select>'

    (left, left_choice), (right, right_choice) = side("left", 0), side("right", len(pictures) - 2)
    layers = "".join(_image(picture, method) for method, picture in pictures.items())
    return (
        f'<div class="compare"><div class="stage">{left}{right}'
        '<input type="range" min="0" max="100" step="any" value="50" aria-label="divider"></div>'
        f'<p class="choices">{left_choice}{right_choice}</p><div hidden>{layers}</div></div>'
    )


def _spectra(window: Window, band_names: tuple[str, ...]) -> str:
    images = {_REFERENCE: window.truth} | window.results
    power = {name: power_spectrum(image) for name, image in images.items()}
    charts = "<h3>Power spectrum, dB</h3>" + _chart(power, FREQUENCIES, "cycles a pixel")
    if len(band_names) > 1:
        # Where the truth differs most from its left neighbour, blur mixes two spectra.
        steps = np.abs(np.diff(window.truth, prepend=window.truth[..., :1])).sum(0) * window.valid
        row, column = np.unravel_index(steps.argmax(), steps.shape)
        bands = {name: image[:, row, column] for name, image in images.items()}
        charts += f"<h3>Band spectrum at the sharpest edge (row {row}, column {column})</h3>"
        charts += _chart(bands, np.array(band_names), "band")
    return charts


def power_spectrum(image: Values) -> Floats:
    """In dB at each of `FREQUENCIES`, averaged over directions and bands."""
    height, width = image.shape[1:]
    taper = np.outer(np.hanning(height + 2)[1:-1], np.hanning(width + 2)[1:-1])
    tapered = (image - image.mean((1, 2), keepdims=True)) * taper
    power = (np.abs(np.fft.fft2(tapered, (EXHIBIT_SIDE, EXHIBIT_SIDE))) ** 2).mean(0) / np.sum(
        taper**2
    )
    axis = np.fft.fftfreq(EXHIBIT_SIDE)
    rings = np.rint(np.hypot(axis[:, None], axis) / FREQUENCIES[0]).astype(int).ravel()
    means = np.bincount(rings, power.ravel()) / np.bincount(rings)
    return np.asarray(10 * np.log10(means[1 : len(FREQUENCIES) + 1] + 1e-14))


def _chart(lines: Mapping[str, Floats], places: Floats, across: str, up: str = "") -> str:
    """The legend is HTML, so that a long file name wraps and is never read as a formula."""
    figure, legend = Figure((4.4, 2.7), layout="constrained"), []
    axes = figure.subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.grid(color="#ddd")
    for (name, values), (dashes, colour) in zip(lines.items(), cycle(_LINES)):
        axes.plot(places, values, color=colour, linestyle=dashes, linewidth=1.2)
        key = f'<i style="border-top:3px {dashes} {colour}"></i>'
        legend.append(f"<span>{key}{escape(name)}</span>")
    drawn = io.BytesIO()
    figure.savefig(drawn, format="svg", metadata={"Date": None})
    return f'{_embedded(drawn, "svg+xml", "chart")}<p class="legend">{" ".join(legend)}</p>'


def _image(picture: Picture, description: str) -> str:
    encoded = io.BytesIO()
    Image.fromarray(picture).save(encoded, "PNG")
    return _embedded(encoded, "png", description)


def _embedded(file: io.BytesIO, kind: str, description: str) -> str:
    data = base64.b64encode(file.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/{kind};base64,{data}">'
