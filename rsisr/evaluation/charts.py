"""Line charts as inline SVG."""

from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from rsisr.grids.arrays import Floats

# Black for the first line, then Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#000", "#999", "#e69f00", "#0072b2", "#009e73", "#d55e00", "#cc79a7", "#56b4e9")
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 440, 10, 230


def line_chart(
    lines: Mapping[str, Floats], labels: Sequence[str], across: str, pattern: str
) -> str:
    """The lines' points are evenly spaced, one for each label. `pattern` formats their values."""
    values = np.array(list(lines.values()))
    low, high = values.min(), max(values.max(), values.min() + 1e-6)
    xs = np.linspace(_LEFT + 12, _RIGHT - 12, len(labels))
    parts = []
    for level, y in zip(np.linspace(low, high, 5), np.linspace(_BOTTOM, _TOP, 5), strict=True):
        parts.append(f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(
            f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{level:{pattern}}</text>'
        )
    step = 1 + (len(labels) - 1) // 7
    ticks = [(x, _BOTTOM + 18, label) for x, label in zip(xs, labels, strict=True)][::step]
    for x, y, label in [*ticks, ((_LEFT + _RIGHT) / 2, _BOTTOM + 38, across)]:
        parts.append(f'<text x="{x:.0f}" y="{y}" text-anchor="middle">{escape(label)}</text>')
    legend = []
    for index, (name, line) in enumerate(lines.items()):
        colour = _COLOURS[index % len(_COLOURS)]
        ys = np.interp(line, (low, high), (_BOTTOM, _TOP))
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        parts.append(
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )
        legend.append(f'<span><i style="background:{colour}"></i>{escape(name)}</span>')
    return (
        f'<svg viewBox="0 0 {_RIGHT + 6} {_BOTTOM + 46}">{"".join(parts)}</svg>'
        f'<p class="legend">{" ".join(legend)}</p>'
    )
