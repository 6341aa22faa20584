"""`rsisr.upscale_xarray` on what odc-stac, stackstac and rioxarray make of local COGs."""

import datetime
import pickle
import sys
from types import SimpleNamespace

import dask
import distributed
import numpy as np
import odc.stac
import pystac
import pytest
import rioxarray
import stackstac
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox
from odc.geo.xr import wrap_xr
from products import (
    CRS,
    LANDSAT_TRANSFORM,
    SENTINEL2_TRANSFORM,
    encode,
    landscape,
    seen_with_pan,
    write_landsat,
    write_raster,
    write_stack,
)
from pystac.extensions.projection import ProjectionExtension
from pystac.extensions.raster import RasterExtension
from rasterio.warp import transform_bounds
from running import read, upscaled
from shapely import box

import rsisr
from rsisr.arrays import acquisition, inputs
from rsisr.jobs.request import Request

BANDS = ["blue", "green", "red", "nir08"]
SMALL = {"tile_size": 8}  # chunks of 32 input pixels


def item_of(product, day):
    bounds = transform_bounds(CRS, 4326, *read(product.qa).bounds)
    moment = datetime.datetime(2020, 6, day, 10, tzinfo=datetime.UTC)
    item = pystac.Item(
        product.id, box(*bounds).__geo_interface__, bounds, moment, {"platform": "landsat-8"}
    )
    item.stac_extensions += [ProjectionExtension.get_schema_uri(), RasterExtension.get_schema_uri()]
    files = dict(zip(BANDS, product.bands, strict=True))
    for name, path in (files | {"qa_pixel": product.qa, "pan": product.pan}).items():
        raster, units = read(path), {"scale": 2.75e-5, "offset": -0.2} if name in files else {}
        fields = {
            "proj:code": CRS,
            "proj:epsg": 32633,
            "proj:shape": raster.shape,
            "proj:transform": raster.transform[:6],
            "raster:bands": [{"data_type": "uint16", "nodata": raster.nodata, **units}],
        }
        item.add_asset(
            name, pystac.Asset(str(path), None, None, pystac.MediaType.COG, ["data"], fields)
        )
    return item


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    """Two dates, the second with a cloud and a corner of nodata."""
    products, days = [], (1, 17)
    for day in days:
        (reflectance, pan), cloud = seen_with_pan(seed=day), np.zeros((48, 64), bool)
        if day > 1:
            reflectance[:, :10, 20:40], cloud[30:36, 8:50] = np.nan, True
        folder, date = tmp_path_factory.mktemp("dates") / "scene", f"202006{day:02}"
        products.append(
            write_landsat(folder, reflectance, date=date, cloud=cloud, pan=pan, driver="COG")
        )
    return SimpleNamespace(products=products, items=list(map(item_of, products, days)))


def loaded(series, bands=(*BANDS, "qa_pixel"), **options):
    return odc.stac.load(series.items, bands=bands, **options)


def stacked(series, assets=BANDS, **options):
    return stackstac.stack(series.items, assets=assets, epsg=32633, snap_bounds=False, **options)


def files_of(series, **options):
    return [upscaled(product.folder, **{"pan": False} | options) for product in series.products]


def assert_placed_as(result, file):
    assert result.odc.geobox.transform == result.rio.transform() == file.transform
    assert result.odc.crs.epsg == result.rio.crs.to_epsg() == file.crs.to_epsg()
    assert result.rio.bounds() == tuple(file.bounds)


def forbidden(*_, **__):
    raise AssertionError("computed")


@pytest.mark.parametrize("chunks", [None, {"x": 25, "y": 20}])
def test_odc_stac_s_dataset_gives_a_dataset_with_the_files_values(series, chunks):
    data = loaded(series, chunks=chunks).assign_coords(season=("time", ["early", "late"]))
    data["rain"] = "time", [1.5, 0]
    with dask.config.set(scheduler=forbidden):
        result = rsisr.upscale_xarray(data, mask_clouds=True, **SMALL)
    files = files_of(series, mask_clouds=True, **SMALL)
    assert list(result) == ["rain", *BANDS]
    assert (result.red.chunks is not None) == bool(chunks)
    assert not chunks or min(result.red.data.numblocks) >= 2
    assert (result.red.dtype, result.red.odc.nodata, result.red.rio.nodata) == ("uint16", 0, 0)
    assert result.season.equals(data.season)
    assert_placed_as(result, files[0])
    assert_placed_as(result.red, files[0])
    pixels = result[BANDS].to_dataarray().transpose("time", ...).values
    np.testing.assert_array_equal(pixels, [file.pixels for file in files])


@pytest.mark.parametrize("labels", ["topleft", "center"])
def test_stackstac_s_array_is_not_moved_by_its_corner_labels(series, labels):
    data = stacked(series, xy_coords=labels, chunksize=40)[..., 3:, 5:]
    with dask.config.set(scheduler=forbidden):
        result = rsisr.upscale_xarray(data, bands="nir,red", model="bicubic", **SMALL)
    plain = rsisr.upscale_array(
        data[1].values,
        transform=LANDSAT_TRANSFORM @ Affine.translation(5, 3),
        crs=CRS,
        bands="nir,red",
        model="bicubic",
        **SMALL,
    )
    assert (result.dims, result.dtype, list(result.band)) == (
        data.dims,
        "float64",
        ["nir08", "red"],
    )
    assert list(result.id.values) == [item.id for item in series.items]
    assert result.odc.geobox.transform == result.rio.transform() == plain.transform
    assert not {"scale_factor", "spec", "transform"} & set(result.attrs)
    np.testing.assert_array_equal(result[1], plain.pixels)


def test_stackstac_s_array_without_its_attributes_is_refused(series):
    with pytest.raises(rsisr.RsisrError, match="corners or centres"):
        rsisr.upscale_xarray(stacked(series).drop_attrs().rio.write_crs(CRS))


@pytest.mark.parametrize("opening", [{}, {"chunks": 30}, {"masked": True}])
def test_rioxarray_s_array_saves_as_the_file_route_writes(tmp_path, opening):
    units = {"scales": [2.75e-5] * 4, "offsets": [-0.2] * 4}
    path = write_stack(tmp_path / "in.tif", **units)
    data = rioxarray.open_rasterio(path, **opening).sel(band=[4, 3, 2, 1])
    rsisr.upscale_xarray(data).rio.to_raster(tmp_path / "out.tif")
    saved, file = read(tmp_path / "out.tif"), upscaled(path)
    for field in ("transform", "crs", "descriptions", "scales", "offsets"):
        assert getattr(saved, field) == getattr(file, field)
    np.testing.assert_allclose(saved.values, file.values, atol=0.5 * ("masked" in opening))


def test_other_shapes_come_back_as_they_went(tmp_path, series):
    file = files_of(series, model="bicubic")[0]
    date = loaded(series, BANDS).isel(time=0)
    red = rsisr.upscale_xarray(date.red, bands="red", model="bicubic")
    assert (red.name, red.dims, red.time) == ("red", ("y", "x"), date.time)
    np.testing.assert_array_equal(red, file.pixels[2])
    turned = date.to_dataarray().transpose("x", "y", "variable").sortby("y")
    result = rsisr.upscale_xarray(turned, model="bicubic")
    np.testing.assert_array_equal(result, file.pixels.transpose(2, 1, 0))
    path = write_stack(tmp_path / "in.tif", series.products[0].pixels)
    whole = rsisr.upscale_xarray(xr.open_dataset(path, engine="rasterio"), model="bicubic")
    np.testing.assert_allclose(whole.band_data, file.pixels, atol=0.5)
    apart = rioxarray.open_rasterio(path, band_as_variable=True)
    np.testing.assert_array_equal(rsisr.upscale_xarray(apart, model="bicubic").SR_B4, red)


def test_each_date_gets_its_own_pan_band_and_is_measured_once(series, monkeypatch):
    measured, prepare = [], acquisition.prepare
    monkeypatch.setattr(
        acquisition, "prepare", lambda *given: measured.append(1) or prepare(*given)
    )
    pan = loaded(series, ["pan"], chunks={"x": 50}).pan[::-1]
    with dask.config.set(scheduler=forbidden):
        result = rsisr.upscale_xarray(loaded(series, chunks={}), pan=pan, **SMALL)
    files = files_of(series, pan=True, **SMALL)
    assert all(file.tags["RSISR_PAN"].startswith("used") for file in files)
    np.testing.assert_array_equal(result.compute().red, [file.pixels[2] for file in files])
    assert len(measured) == 2
    for lacking in (pan[:1], series.products[0].pan):
        with pytest.raises(rsisr.RsisrError, match="pan"):
            rsisr.upscale_xarray(loaded(series, chunks={}), pan=lacking)


def test_a_lazy_series_of_guides_gives_each_date_its_nearest():
    ground = [landscape(144, 192, seed) for seed in (1, 2)]
    coarse = [encode(fine.reshape(4, 48, 3, 64, 3).mean((2, 4))) for fine in ground]
    fine = np.rint(np.array(ground) * 10_000).astype("uint16")

    def cube(pixels, transform, times):
        geobox, times = GeoBox(pixels[0].shape[1:], transform, CRS), np.array(times, "M8[ns]")
        bands = [wrap_xr(band, geobox, time=times, nodata=0) for band in np.swapaxes(pixels, 0, 1)]
        return xr.Dataset(dict(zip(BANDS, bands, strict=True))).chunk(x=40)

    data = cube(coarse, LANDSAT_TRANSFORM, ["2020-03-01", "2020-09-01"])
    days = ["2020-03-04", "2020-08-30"]
    guides, options = cube(fine, SENTINEL2_TRANSFORM, days), {"uncertainty": True, "tile_size": 16}
    with dask.config.set(scheduler=forbidden):
        result = rsisr.upscale_xarray(data, guide=guides, **options)
        stacked = rsisr.upscale_xarray(data.to_dataarray("band"), guide=guides, **options)
    plain = rsisr.upscale_array(
        coarse[1],
        transform=LANDSAT_TRANSFORM,
        crs=CRS,
        date="2020-09-01",
        guide=[(pixels, SENTINEL2_TRANSFORM, day) for pixels, day in zip(fine, days, strict=True)],
        **options,
    )
    assert "2020-08-30 (2 days before) over" in plain.notes["guides"]
    result, stacked = result.isel(time=1).compute(), stacked.isel(time=1).compute()
    assert list(result) == [*BANDS, *(f"{band}_sigma" for band in BANDS)]
    np.testing.assert_array_equal(result.to_dataarray(), [*plain.pixels, *plain.uncertainty])
    np.testing.assert_array_equal(stacked.uncertainty, plain.uncertainty)
    assert stacked.rio.transform() == stacked.uncertainty.odc.transform == plain.transform


@pytest.mark.parametrize("model", ["fast", "pcfi"])
def test_chunks_of_a_warped_scene_have_no_seams(tmp_path, series, model):
    place = {"crs": "EPSG:32632", "transform": Affine(10, 0, 794_900, 0, -10, 5_355_900)}
    like = write_raster(tmp_path / "like.tif", np.ones((150, 210), "uint8"), **place)
    data, options = loaded(series).isel(time=1), {"model": model, **SMALL}
    if model == "pcfi":
        data = data.isel(y=slice(16), x=slice(24))
    whole = rsisr.upscale_xarray(data, like=like, **options)
    lazy = rsisr.upscale_xarray(data.chunk(), like=whole, **options)
    assert (whole.red > 0).sum() > 1000
    xr.testing.assert_identical(lazy.compute(), whole)


def test_units_are_declared_before_any_pixel_is_seen(series):
    units = {"scale": 2.75e-5, "offset": -0.2, "units": "sentinel2", "model": "bicubic"}
    result = rsisr.upscale_xarray(loaded(series, chunks={}), **units).red
    assert (result.dtype, result.nodata, result.scale_factor) == ("int16", -32768, 1e-4)
    np.testing.assert_array_equal(result, [file.pixels[2] for file in files_of(series, **units)])
    with pytest.raises(rsisr.RsisrError, match="scale and offset are unknown"):
        rsisr.upscale_xarray(loaded(series, chunks={}), units="reflectance")


def test_an_empty_date_stays_empty_and_unused_bands_are_not_loaded(series):
    data = loaded(series, chunks={})
    data = data.where(data.time == data.time[0], 0).assign_attrs(data.attrs)
    data["lwir11"] = data.red.copy(data=data.red.data.map_blocks(forbidden, meta=data.red.data))
    result = rsisr.upscale_xarray(data, model="bicubic").red.values
    assert (result[0].all(), result[1].any()) == (True, False)


def test_a_cluster_gives_the_same(series):
    data = loaded(series, chunks={"x": 40})
    result = pickle.loads(pickle.dumps(rsisr.upscale_xarray(data, **SMALL)))
    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    # Over TCP, so that what passes between the workers is pickled.
    with distributed.Client(processes=False, protocol="tcp", host="127.0.0.1", **local):
        computed = result.compute()
    xr.testing.assert_identical(computed, rsisr.upscale_xarray(data.compute(), **SMALL))


def test_a_date_can_move_to_another_worker_once_it_is_measured(series):
    product = series.products[0]
    array = acquisition.GeoArray(product.pixels, LANDSAT_TRANSFORM, CRS, 0)
    plan, (given,) = inputs.plan_dates([array], Request(pan=product.pan))
    date = inputs.load(plan, given)
    here = date.upscale()[0]
    np.testing.assert_equal(pickle.loads(pickle.dumps(date)).upscale()[0], here)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data.red.values, "upscale_array"),
        (lambda data: data.isel(x=[0, 1, 2, 9, 10]), "unevenly"),
        (lambda data: data.isel(time=[]), "no pixels"),
        (lambda data: data.expand_dims(run=2), "run, time"),
        (lambda data: xr.DataArray(np.ones((4, 9, 9)), dims=("band", "y", "x")), "no CRS"),
    ],
)
def test_what_is_no_cube_is_refused(series, change, cause):
    with pytest.raises(rsisr.RsisrError, match=cause):
        rsisr.upscale_xarray(change(loaded(series, chunks={})))


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "rsisr.arrays.cube", raising=False)
    monkeypatch.setitem(sys.modules, "odc.geo.geobox", None)
    with pytest.raises(rsisr.UsageError, match=r"extra \[xarray\]"):
        rsisr.upscale_xarray(xr.Dataset())
