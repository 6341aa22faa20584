"""Where the recipes, weights and example are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent


def shipped(folder: str) -> Path:
    """A top-level folder of the project, which the wheel carries inside the package."""
    packaged = _PACKAGE / "shipped"
    return (packaged if packaged.is_dir() else _PACKAGE.parent) / folder
