"""An evaluation as one web page that needs no other file."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources
from string import Template

from PIL import Image

from rsisr.evaluation.charts import line_chart
from rsisr.evaluation.exhibits import (
    FREQUENCIES,
    Exhibit,
    Picture,
    error_maps,
    power_spectrum,
    sharpest_pixel,
    true_colour,
)
from rsisr.evaluation.results import MEASURES, Evaluation

_REFERENCE = "reference"


def render_report(evaluation: Evaluation, exhibits: Sequence[Exhibit]) -> str:
    page = Template(resources.files("rsisr.evaluation").joinpath("report.html").read_text("utf-8"))
    return page.substitute(
        title=escape(evaluation.title),
        scores=_score_table(evaluation),
        remarks="".join(f"<li>{escape(remark)}</li>" for remark in evaluation.remarks),
        exhibits="".join(_section(exhibit, n) for n, exhibit in enumerate(exhibits, 1)),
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
    headings = (
        f"{m.label}\N{NO-BREAK SPACE}{'↑' if m.higher_is_better else '↓'}" for m in MEASURES
    )
    rows = zip(*(evaluation.cells(measure) for measure in MEASURES), strict=True)
    return _table(headings, zip(evaluation.scores, rows, strict=True))


def _file_table(evaluation: Evaluation) -> str:
    rows = (
        (file, [(f"{gain:+.2f}", gain == max(gains.values())) for gain in gains.values()])
        for file, gains in evaluation.file_gains.items()
    )
    table = _table(evaluation.scores, rows)
    return f"<details><summary>Each file's gain over cubic, dB</summary>{table}</details>"


def _section(exhibit: Exhibit, number: int) -> str:
    window = exhibit.window
    truth, pictures = true_colour(window, exhibit.band_names)
    maps, brightest = error_maps(window)
    figures = "".join(
        f"<figure>{_image(picture, method)}<figcaption>{escape(method)}</figcaption></figure>"
        for method, picture in maps.items()
    )
    return (
        f"<section><h2>Window {number}: {escape(window.file)}</h2>"
        f'<div class="columns">{_slider(pictures | {_REFERENCE: truth})}'
        f"<div>{_spectra(exhibit)}</div></div>"
        f"<h3>Error maps</h3><p>RMS over the bands, from black at 0 to pale yellow at "
        f'{brightest:.3g}. Grey has no data.</p><div class="maps">{figures}</div></section>'
    )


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


def _spectra(exhibit: Exhibit) -> str:
    images = {_REFERENCE: exhibit.window.truth} | exhibit.window.results
    power = {name: power_spectrum(image) for name, image in images.items()}
    labels = [f"{frequency:.2f}" for frequency in FREQUENCIES]
    charts = "<h3>Power spectrum, dB</h3>" + line_chart(power, labels, "cycles a pixel", ".0f")
    if len(exhibit.band_names) > 1:
        row, column = sharpest_pixel(exhibit.window)
        bands = {name: image[:, row, column] for name, image in images.items()}
        charts += f"<h3>Band spectrum at the sharpest edge (row {row}, column {column})</h3>"
        charts += line_chart(bands, exhibit.band_names, "band", ".3f")
    return charts


def _image(picture: Picture, description: str) -> str:
    encoded = io.BytesIO()
    Image.fromarray(picture).save(encoded, "PNG")
    data = base64.b64encode(encoded.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">'
