"""Tiles through stages into sinks. Nothing here knows a path, a flag or a model's name."""

from rsisr.engine.guides import DateGuide, Guide, PanGuide
from rsisr.engine.layers import Encoding
from rsisr.engine.model import Model
from rsisr.engine.runner import Report, Settings, run, to_array, workload

__all__ = [
    "DateGuide",
    "Encoding",
    "Guide",
    "Model",
    "PanGuide",
    "Report",
    "Settings",
    "run",
    "to_array",
    "workload",
]
