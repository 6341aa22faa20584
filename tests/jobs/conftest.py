from types import SimpleNamespace

import pytest
from products import encode, landscape, write_stack

import rsisr


@pytest.fixture
def scenes(tmp_path):
    """Makes small stacks of different ground, under the names given."""

    def write(*stems):
        return [
            write_stack(tmp_path / "in" / f"{stem}.tif", encode(landscape(24, 32, seed)))
            for seed, stem in enumerate(stems)
        ]

    return write


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """Three scenes of about 40 tiles each, and the bytes that an unbroken run makes of them."""
    folder = tmp_path_factory.mktemp("archive")
    sources = [
        write_stack(folder / f"{stem}.tif", encode(landscape(192, 192, seed)))
        for seed, stem in enumerate("abc")
    ]
    options = {"tile_size": 32, "threads": 1, "co": ["BLOCKSIZE=64"]}
    results = rsisr.upscale_all(sources, tmp_path_factory.mktemp("unbroken"), **options)
    return SimpleNamespace(
        sources=sources,
        options=options,
        flags=["--tile-size", "32", "--threads", "1", "--co", "BLOCKSIZE=64"],
        whole={result.output.name: result.output.read_bytes() for result in results},
    )
