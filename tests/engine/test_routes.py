"""PCFI's routing, through the pipeline."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from products import LANDSAT_TRANSFORM, encode, landscape, write_stack
from running import part_of, read, upscaled


def coast():
    """Calm water in the west, and ever rougher land toward the east."""
    noise = np.random.default_rng(0).normal(size=(4, 96, 224))
    roughness = np.geomspace(3e-4, 0.15, 224)
    return encode((0.3 + noise * roughness).clip(0, 1))


def test_classes_follow_the_ground_and_are_counted_and_mapped(tmp_path):
    result = upscaled(
        write_stack(tmp_path / "in.tif", coast()), model="pcfi", routes=tmp_path / "r.tif"
    )
    routes = read(tmp_path / "r.tif")
    assert (routes.transform, routes.shape) == (result.transform, result.shape)
    assert (routes.pixels[0, :, :100] == 0).all()
    assert (routes.pixels[0, 50:-50, -100:-50] == 2).all()
    assert min(result.result.routes.values()) > 0
    assert result.result.notes["also"] == str(routes.path)
    assert sum(result.result.routes.values()) == 7 * 15  # the patches lie on the map's lattice
    with rasterio.open(routes.path) as raster:
        assert len({raster.colormap(1)[value] for value in range(3)}) == 3


def test_a_class_depends_on_no_tile_crop_batch_or_unit(tmp_path):
    def classes(name, pixels, place=LANDSAT_TRANSFORM, **options):
        scene = write_stack(tmp_path / f"{name}.tif", pixels, transform=place)
        upscaled(scene, model="pcfi", routes=tmp_path / f"{name}-r.tif", **options)
        return read(tmp_path / f"{name}-r.tif")

    whole = classes("whole", coast())
    assert (classes("tiled", coast(), tile_size=48, batch_size=3).pixels == whole.pixels).all()
    assert (
        classes("real", (coast() * 2.75e-5 - 0.2).astype("float32")).pixels == whole.pixels
    ).all()
    crop = classes("crop", coast()[:, 7:, 101:], LANDSAT_TRANSFORM @ Affine.translation(101, 7))
    assert (crop.values == part_of(whole, crop))[:, 48:, 48:].all()


@pytest.mark.parametrize("route", ["smooth", "margin", "texture"])
def test_a_route_can_be_forced(tmp_path, route):
    scene = write_stack(tmp_path / "in.tif", encode(landscape(32, 32)))
    forced = upscaled(scene, model="pcfi", route=route)
    assert [name for name, count in forced.result.routes.items() if count] == [route]
    other = upscaled(scene, model="pcfi", route="margin" if route != "margin" else "smooth")
    assert (forced.pixels != other.pixels).any()
