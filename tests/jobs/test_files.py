"""What a result holds beside its pixels, and which files a job may touch."""

import os

import numpy as np
import pytest
import rasterio
from PIL import Image
from products import encode, landscape, pack, write_landsat, write_stack
from rio_cogeo.cogeo import cog_validate
from running import read, upscaled

import rsisr
from rsisr.engine.inputs import TileReader
from rsisr.errors import InputError, OutputError
from rsisr.nets.catalog import digest, shipped_weights
from rsisr.writers.cog import CogWriter


def test_a_result_is_a_cog_that_describes_itself(tmp_path):
    product = write_landsat(tmp_path / "scene", landscape(200, 200))
    result = upscaled(product.folder, tmp_path / "out.tif")
    assert cog_validate(result.path, strict=True, quiet=True)[0]
    assert (result.pixels.dtype, result.nodata) == ("uint16", 0)
    assert (result.scales, result.offsets) == ((2.75e-5,) * 4, (-0.2,) * 4)
    assert result.descriptions == ("SR_B2", "SR_B3", "SR_B4", "SR_B5")
    expected = {
        "RSISR_MODEL": "fast",
        "RSISR_WEIGHTS_SHA256": digest(shipped_weights("fast")),
        "RSISR_VERSION": rsisr.__version__,
        "ACQUISITION_DATE": "2020-06-15",
        "PRODUCT_ID": product.id,
    }
    assert expected.items() <= result.tags.items()
    assert str(tmp_path) not in str(result.tags)


def test_unnamed_bands_get_common_names_and_the_summary_says_so(tmp_path):
    result = upscaled(write_stack(tmp_path / "in.tif", names=None))
    assert result.descriptions == ("blue", "green", "red", "nir")
    assert "taken as blue, green, red, NIR" in result.result.notes["bands"]


def test_every_form_of_a_scene_gives_the_same_pixels(tmp_path):
    product = write_landsat(tmp_path / "scene")
    shuffled = write_stack(
        tmp_path / "named.tif", product.pixels[::-1], names=("nir", "Red", "B03", "SR_B2")
    )
    forms = [
        product.metadata,
        product.bands[2],
        pack(product.folder, tmp_path / "é [1].tar"),
        shuffled,
    ]
    expected = upscaled(product.folder, tmp_path / "folder.tif").pixels
    for index, form in enumerate(forms):
        assert (upscaled(form, tmp_path / f"{index}.tif").pixels == expected).all()


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [
        ("uint8", 0),
        ("uint8", 255),
        ("int16", -9999),
        ("int16", 40),
        ("uint32", 0),
        ("int32", -1),
        ("int64", 0),
        ("float64", 0),
    ],
)
def test_any_type_is_kept_and_no_valid_pixel_becomes_nodata(tmp_path, dtype, nodata):
    pixels = (landscape() * 500).round().astype(dtype)
    pixels[pixels == nodata] += 1
    pixels[:, :10] = nodata
    result = upscaled(write_stack(tmp_path / "in.tif", pixels, nodata=nodata))
    assert (result.pixels.dtype, result.nodata) == (dtype, nodata)
    assert (result.pixels[:, :30] == nodata).all()
    assert (result.pixels[:, 30:] != nodata).all()
    assert result.values[:, 30:].mean() == pytest.approx(pixels[:, 10:].mean(), rel=0.01)


def test_units_use_the_products_scale_and_clip_nothing(tmp_path):
    reflectance = landscape()
    reflectance[0] -= 0.1
    folder = write_landsat(tmp_path / "scene", reflectance).folder
    stored = upscaled(folder).values * 2.75e-5 - 0.2
    plain, sentinel2 = upscaled(folder, units="reflectance"), upscaled(folder, units="sentinel2")
    assert stored.min() < -0.05
    assert np.abs(plain.values - stored).max() < 2e-5
    assert np.abs(sentinel2.values - 1e4 * stored).max() < 0.7
    assert (plain.pixels.dtype, plain.scales, sentinel2.scales) == (
        "float32",
        (1,) * 4,
        (1e-4,) * 4,
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"units": "reflectance"}, "scale and offset"), ({"mask_clouds": True}, "QA")],
)
def test_what_the_input_cannot_tell_is_refused(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        upscaled(write_stack(tmp_path / "in.tif", names=None), **options)


@pytest.mark.parametrize("kind", ["l8-l2", "l8-c1", "l8-c1-sr", "hls"])
def test_clouds_are_masked_and_qa_lands_on_the_grid(tmp_path, kind):
    cloud, shadow = np.zeros((2, 48, 64), bool)
    cloud[5:9, 10:20], shadow[30:33, 40:41] = True, True
    product = write_landsat(tmp_path / "scene", kind=kind, cloud=cloud, shadow=shadow)
    masked = upscaled(product.folder, mask_clouds=True, qa=tmp_path / "qa.tif")
    qa = read(tmp_path / "qa.tif")
    assert (~masked.valid[:-1, :-1] == (cloud | shadow).repeat(3, 0).repeat(3, 1)).all()
    assert qa.transform == masked.transform
    assert (qa.pixels[:, 1::3, 1::3] == read(product.qa).pixels).all()


def test_masked_cloud_leaves_no_rim(tmp_path):
    ground, cloud = np.full((4, 48, 64), 0.1), np.zeros((48, 64), bool)
    cloud[15:25, 20:35] = True
    folder = write_landsat(tmp_path / "scene", ground + 0.5 * cloud, cloud=cloud).folder
    result = upscaled(folder, mask_clouds=True)
    assert np.ptp(result.values[:, result.valid]) == 0


def test_creation_options_reach_the_file(tmp_path):
    result = upscaled(write_stack(tmp_path / "in.tif"), co=["COMPRESS=ZSTD", "blocksize=128"])
    with rasterio.open(result.path) as raster:
        assert (raster.compression.name, raster.block_shapes[0]) == ("zstd", (128, 128))


def test_the_preview_is_sharper_on_the_right(tmp_path):
    folder = write_landsat(tmp_path / "scene", landscape(90, 90)).folder
    upscaled(folder, preview=tmp_path / "look.png", units="reflectance")
    picture = np.asarray(Image.open(tmp_path / "look.png"), float)[30:]
    before, after = picture[:, :480], picture[:, -480:]
    assert before.mean() == pytest.approx(after.mean(), abs=2)
    assert (np.diff(after, axis=1) != 0).mean() > 2 * (np.diff(before, axis=1) != 0).mean()


def test_empty_tiles_never_reach_the_network(tmp_path, monkeypatch):
    pixels = np.zeros((4, 128, 128), "uint16")
    pixels[:, 60:62, 60:62] = 9000
    seen, read_tile = [], TileReader.read
    monkeypatch.setattr(TileReader, "read", lambda *given: seen.append(1) or read_tile(*given))
    result = upscaled(write_stack(tmp_path / "in.tif", pixels), tile_size=16)
    assert result.valid.sum() == 36
    assert 1 <= len(seen) <= 4


def test_a_rerun_skips_only_the_same_job(tmp_path):
    scene, out = write_stack(tmp_path / "in.tif"), tmp_path / "out.tif"
    first = upscaled(scene, out)
    assert upscaled(scene, out, threads=1).result.status == "skipped"
    for options in ({"model": "bicubic"}, {"grid": "native"}):
        with pytest.raises(OutputError, match="--overwrite"):
            upscaled(scene, out, **options)
    write_stack(scene, encode(landscape(seed=1)))
    with pytest.raises(OutputError, match="--overwrite"):
        upscaled(scene, out)
    assert (read(out).pixels == first.pixels).all()
    assert (upscaled(scene, out, overwrite=True).pixels != first.pixels).any()


def test_a_cut_result_is_not_taken_for_finished(tmp_path):
    scene, out = write_stack(tmp_path / "in.tif"), tmp_path / "out.tif"
    upscaled(scene, out)
    os.truncate(out, out.stat().st_size - 2000)
    with pytest.raises(OutputError, match="--overwrite"):
        upscaled(scene, out)


def test_no_file_of_the_input_is_ever_replaced(tmp_path):
    product = write_landsat(tmp_path)
    (tmp_path / "link.tif").symlink_to(product.bands[0])
    decoy = next(tmp_path.glob("*_B1.TIF"))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for out in (product.bands[1], product.metadata, product.qa, decoy, tmp_path / "link.tif"):
        with pytest.raises(OutputError, match="part of the input"):
            upscaled(product.bands[0], out, overwrite=True)
    for _ in range(2):
        upscaled(product.bands[0], tmp_path / f"{product.id}.tif", overwrite=True)
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_source_cut_halfway_leaves_nothing(tmp_path):
    scene = write_stack(tmp_path / "in.tif", encode(landscape(200, 200)))
    os.truncate(scene, scene.stat().st_size // 2)
    with pytest.raises(InputError, match=r"in\.tif"):
        upscaled(scene, tile_size=32)
    assert list(tmp_path.iterdir()) == [scene]


def test_floats_take_either_predictor(tmp_path):
    scene = write_stack(tmp_path / "in.tif", landscape().astype("float32"))
    second, third = (upscaled(scene, co=[f"PREDICTOR={number}"]) for number in (2, 3))
    with rasterio.open(second.path) as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["PREDICTOR"] == "2"
    assert (second.pixels == third.pixels).all()


@pytest.mark.parametrize(
    ("option", "name"), [("qa", "earlier.tif"), ("qa", "other_qa.tif"), ("preview", "photo.png")]
)
def test_a_side_output_replaces_nothing_unasked(tmp_path, option, name):
    folder = write_landsat(tmp_path / "scene").folder
    upscaled(folder, tmp_path / "earlier.tif", model="bicubic")
    upscaled(folder, model="bicubic", grid="native", qa=tmp_path / "other_qa.tif")
    upscaled(folder, tmp_path / "out.tif", model="bicubic")
    Image.new("RGB", (4, 4)).save(tmp_path / "photo.png")
    before = (tmp_path / name).read_bytes()
    with pytest.raises(OutputError, match="--overwrite"):
        upscaled(folder, tmp_path / "out.tif", model="bicubic", **{option: tmp_path / name})
    assert (tmp_path / name).read_bytes() == before


def test_side_outputs_added_to_a_finished_job_leave_its_image_alone(tmp_path):
    folder, out = write_landsat(tmp_path / "scene").folder, tmp_path / "out.tif"
    written = upscaled(folder, out).path.stat().st_ino
    sides = {"qa": tmp_path / "qa.tif", "preview": tmp_path / "look.png"}
    assert [upscaled(folder, out, **sides).result.status for _ in "12"] == ["done", "skipped"]
    assert out.stat().st_ino == written
    assert all(path.exists() for path in sides.values())


def test_an_input_that_changes_during_the_run_fails(tmp_path, monkeypatch):
    scene, write = write_stack(tmp_path / "in.tif"), CogWriter.write

    def overwriting(*given):
        write(*given)
        write_stack(tmp_path / "new.tif", encode(landscape(seed=1))).replace(scene)

    monkeypatch.setattr(CogWriter, "write", overwriting)
    with pytest.raises(InputError, match="changed"):
        upscaled(scene, model="bicubic", tile_size=32, threads=1)
    assert list(tmp_path.iterdir()) == [scene]


def test_the_preview_shows_ground_rather_than_cloud(tmp_path):
    reflectance = landscape(90, 300)
    reflectance[:, :, :200] = 0.4 + 2 * reflectance[3, :, :200]
    upscaled(write_stack(tmp_path / "in.tif", encode(reflectance)), preview=tmp_path / "look.png")
    picture = np.asarray(Image.open(tmp_path / "look.png"), float)[30:, -480:]
    assert np.abs(picture[..., 0] - picture[..., 1]).mean() > 0.5  # the cloud is grey
