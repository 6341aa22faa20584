"""Imports point one way, and light commands stay light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
from products import write_stack

import rsisr

# A package may import only those on the lines above it.
LAYERS = [
    {"errors", "bands", "shipping", "pictures", "__version__"},
    {"versioning"},
    {"arguments", "nets"},
    {"grids"},
    {"readers", "writers"},
    {"align"},
    {"engine"},
    {"jobs"},
    {"dataset"},
    {"training"},
    {"evaluation"},
    {"api", "arrays"},
    {"cli"},
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}
PACKAGE = Path(rsisr.__file__).parent


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_one_way():
    edges = {
        (path.relative_to(PACKAGE).parts[0], name.split(".")[1])
        for path in PACKAGE.glob("*/**/*.py")
        for name in imported(path)
        if name.startswith("rsisr.")
    }
    assert len(edges) > 20
    assert not {
        (user, used) for user, used in edges if user != used and LEVELS[used] >= LEVELS[user]
    }


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import rsisr", {"torch", "rasterio", "numpy"}),
        (
            "from rsisr.cli.app import run; run(['upscale', '--help'])",
            {"torch", "rasterio", "numpy"},
        ),
        ("import rsisr; rsisr.inspect(sys.argv[1])", {"torch"}),
    ],
)
def test_light_work_loads_nothing_heavy(tmp_path, code, absent):
    line = [
        sys.executable,
        "-c",
        f"import sys; {code}; print(*sys.modules)",
        write_stack(tmp_path / "in.tif"),
    ]
    loaded = subprocess.run(line, capture_output=True, text=True, check=True).stdout.split()
    assert not absent & set(loaded)
