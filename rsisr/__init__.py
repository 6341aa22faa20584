"""Turn 30 m Landsat scenes into 10 m GeoTIFFs on the Sentinel-2 grid.

Importing this loads neither torch nor rasterio: each function brings in what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rsisr.errors import RsisrError

if TYPE_CHECKING:
    from rsisr.dataset.build import build_dataset
    from rsisr.evaluation.evaluation import evaluate
    from rsisr.pipeline.api import upscale, upscale_all
    from rsisr.pipeline.inspection import inspect
    from rsisr.pipeline.options import Result
    from rsisr.training.run import train

__version__ = "0.1.0"
__all__ = [
    "Result",
    "RsisrError",
    "build_dataset",
    "evaluate",
    "inspect",
    "train",
    "upscale",
    "upscale_all",
]

_MODULES = {
    "Result": "pipeline.options",
    "build_dataset": "dataset.build",
    "evaluate": "evaluation.evaluation",
    "inspect": "pipeline.inspection",
    "train": "training.run",
    "upscale": "pipeline.api",
    "upscale_all": "pipeline.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rsisr' has no attribute {name!r}")
    return getattr(import_module(f"rsisr.{_MODULES[name]}"), name)
