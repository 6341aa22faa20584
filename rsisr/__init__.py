"""Turn 30 m Landsat scenes into 10 m GeoTIFFs on the Sentinel-2 grid.

Importing this loads neither torch nor rasterio: each function brings in what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rsisr.errors import RsisrError, UsageError

if TYPE_CHECKING:
    from rsisr.api import upscale, upscale_all
    from rsisr.arrays import ArrayResult, upscale_array, upscale_xarray
    from rsisr.dataset.build import build_dataset
    from rsisr.evaluation.evaluation import evaluate
    from rsisr.jobs.inspection import inspect
    from rsisr.jobs.request import Result
    from rsisr.jobs.series.run import Series, series
    from rsisr.training.run import train

__version__ = "0.3.0"
__all__ = [
    "ArrayResult",
    "Result",
    "RsisrError",
    "Series",
    "UsageError",
    "build_dataset",
    "evaluate",
    "inspect",
    "series",
    "train",
    "upscale",
    "upscale_all",
    "upscale_array",
    "upscale_xarray",
]

_MODULES = {
    "ArrayResult": "arrays",
    "Result": "jobs.request",
    "Series": "jobs.series.run",
    "build_dataset": "dataset.build",
    "evaluate": "evaluation.evaluation",
    "inspect": "jobs.inspection",
    "series": "jobs.series.run",
    "train": "training.run",
    "upscale": "api",
    "upscale_all": "api",
    "upscale_array": "arrays",
    "upscale_xarray": "arrays",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rsisr' has no attribute {name!r}")
    return getattr(import_module(f"rsisr.{_MODULES[name]}"), name)
