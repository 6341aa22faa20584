"""STAC items as inputs, guides and references."""

import json
from pathlib import Path

import numpy as np
import odc.stac
import planetary_computer
import pystac
import pytest
from catalogues import COG, at, file_server, ground, landsat_item, save, sentinel2_item
from numpy.testing import assert_array_equal
from planetary_computer.settings import Settings
from products import write_landsat, write_stack
from running import upscaled

import rsisr
from rsisr.errors import InputError, OutputError, UsageError
from rsisr.grids.box import Box
from rsisr.readers import open_scene, open_sentinel2
from rsisr.readers.catalogue import Document, search
from rsisr.readers.stac import StacItem

TRUTH = ground(96)
AZURE = "https://landsateuwest.blob.core.windows.net/landsat-c2"


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("AWS_REQUEST_PAYER", raising=False)


@pytest.fixture
def server(tmp_path):
    with file_server(tmp_path) as server:
        yield server


@pytest.fixture
def landsat(tmp_path):
    return landsat_item(tmp_path, "2020-06-15", TRUTH, cloud=np.s_[:4, :4])


def test_a_file_a_url_and_an_object_give_what_the_product_does(tmp_path, server, landsat):
    path = save(tmp_path / "item.json", landsat)
    options = {"model": "bicubic", "bands": "red,swir1", "mask_clouds": True}
    expected = upscaled(tmp_path / landsat["id"], **options)
    sources = path, f"{server.url}/item.json", pystac.Item.from_file(path)
    for index, source in enumerate(sources):
        result = upscaled(source, out := tmp_path / f"{index}.tif", **options)
        assert_array_equal(result.pixels, expected.pixels)
        assert (result.scales, result.offsets) == (expected.scales, expected.offsets)
        assert result.tags["ACQUISITION_TIME"] == "2020-06-15T09:55:12Z"
        assert rsisr.upscale(source, out, **options).status == "skipped"
    (made,) = rsisr.upscale_all(sources[2:], tmp_path / "batch", model="bicubic")
    assert made.output.name == f"{landsat['id']}.tif"


def test_items_guide_match_lend_a_grid_and_a_pan_band(tmp_path):
    reference = sentinel2_item(tmp_path, "2020-06-17", TRUTH)
    item = pystac.Item.from_file(save(tmp_path / "s2.json", reference))
    pan = save(tmp_path / "l1.json", landsat_item(tmp_path, "2020-06-15", TRUTH, level=1))
    source = save(tmp_path / "item.json", landsat_item(tmp_path, "2020-06-15", TRUTH))
    result = upscaled(source, guide=item, match=item, like=tmp_path / "s2.json", pan=pan)
    assert result.shape == (96, 96) and result.offsets == (-0.1,) * 4
    assert [guide["days"] for guide in result.result.guides] == [2]
    assert result.tags["RSISR_PAN"].startswith("used")
    plain = upscaled(source, model="linear").path
    assert rsisr.evaluate(plain, item, input=source, lpips=False).scores["result"]["gain_db"] > 0
    assert rsisr.inspect(source)["date"] == "2020-06-15"


@pytest.mark.parametrize(
    ("baseline", "stored", "offset"), [("05.09", 1000, -0.1), ("02.14", 0, 0), ("05.09", 0, 0)]
)
def test_the_baseline_tells_the_offset_unless_the_pixels_deny_it(
    tmp_path, baseline, stored, offset
):
    item = sentinel2_item(tmp_path, "2020-06-17", TRUTH, baseline=baseline, offset=stored)
    with open_sentinel2(save(tmp_path / "item.json", item), ["all"]) as scene:
        assert scene.offsets == (offset,) * 4 and scene.qa
        assert [part.offsets for part in scene.further.values()] == [(offset,)] * 2


def test_of_a_bands_several_assets_the_finest_geotiff_is_taken(tmp_path):
    def asset(common, metres, kind=COG, **more):
        return {
            "href": "x",
            "type": kind,
            "gsd": metres,
            "eo:bands": [{"common_name": common}],
        } | more

    item = sentinel2_item(tmp_path, "2020-06-17", TRUTH)
    item["assets"] = {
        "visual": asset("red", 10, roles=["visual"]),
        "red_20m": asset("red", 20),
        "rededge1": asset("rededge", 20),
        "red-jp2": asset("red", 10, "image/jp2"),
        "red": asset("red", 10),
        "nir08": asset("nir08", 10),
        "nir09": asset("nir09", 10),
        "wide": {"href": "x", "bands": [{"eo:common_name": "nir", "raster:scale": 2e-4}]},
    }
    assets = StacItem.of(Document(item, "item.json")).assets
    assert (assets["red"].name.text, assets["nir"].name.text) == ("red", "wide")
    assert assets["nir"].scaling == (2e-4, 0)


def test_level_1_takes_its_units_from_its_mtl_and_other_assets_by_name(tmp_path, landsat):
    product = write_landsat(tmp_path, kind="l8-l1")
    assets = {key: {"href": path.name} for key, path in zip("wxyz", product.bands, strict=True)}
    assets["MTL.txt"] = {"href": product.metadata.name, "type": "text/plain"}
    path = save(tmp_path / "item.json", landsat | {"id": product.id, "assets": assets})
    named = ["blue=w", "green=x", "red=y", "nir=z"]
    with open_scene(path, named) as scene, open_scene(product.metadata) as expected:
        assert (scene.scales, scene.level) == (expected.scales, "top of atmosphere")
        assert_array_equal(scene.read(scene.grid.box)[0], product.pixels)


@pytest.mark.parametrize("start", ["file://", "/vsisubfile/0,", ""])
def test_an_item_from_a_server_reads_no_local_file(tmp_path, server, landsat, start):
    item = at(start + str(tmp_path), landsat)
    item["links"] = [{"rel": "self", "href": str(tmp_path / "item.json")}]
    save(tmp_path / "item.json", item)
    save(tmp_path / "items.json", [item])
    message = "is on a server, but names" if start else "not found"
    with pytest.raises(InputError, match=message):
        open_scene(f"{server.url}/item.json")
    with pytest.raises(InputError, match=message):
        (found,) = search(f"{server.url}/items.json", (0, 0, 1, 1), (None, None))
        StacItem.of(found).contents().channels[0].storage.close()


def test_a_static_catalogue_is_walked_once_and_stays_on_its_server(tmp_path, server, landsat):
    def catalogue(name, **links):
        listed = [{"rel": rel, "href": href} for rel, href in links.items()]
        save(tmp_path / name, {"type": "Catalog", "links": listed})

    (tmp_path / "2020").mkdir()
    save(tmp_path / "item.json", landsat)
    catalogue("catalog.json", child="2020/catalog.json")
    catalogue("2020/catalog.json", item="../item.json", child="../catalog.json")
    catalogue("bad.json", item=(tmp_path / "item.json").as_uri())
    anywhere = (0, 0, 1, 1), (None, None)
    for root in (server.url, tmp_path):
        assert [item.content["id"] for item in search(f"{root}/catalog.json", *anywhere)] == [
            landsat["id"]
        ]
    with pytest.raises(InputError, match="is on a server, but names"):
        search(f"{server.url}/bad.json", *anywhere)


def test_requester_pays_is_never_turned_on_unasked(landsat, monkeypatch):
    """Only the addresses are looked at: nothing is opened."""
    earth_search = at("s3://paid", landsat)
    usgs = at("https://usgs.invalid", landsat)
    for key, asset in earth_search["assets"].items():
        asset["storage:requester_pays"] = True
        usgs["assets"][key]["alternate"] = {"s3": asset}

    def address(item):
        return StacItem.of(Document(item, "item.json")).assets["red"].href

    with pytest.raises(UsageError, match="cost you money; set AWS_REQUEST_PAYER"):
        address(earth_search)
    assert address(usgs).startswith("https://usgs.invalid/")
    monkeypatch.setenv("AWS_REQUEST_PAYER", "requester")
    assert address(usgs) == address(earth_search) == earth_search["assets"]["red"]["href"]


@pytest.fixture
def signing(server, monkeypatch):
    """The real package, with the server as both its token service and its storage."""
    sign = planetary_computer.sign_url
    monkeypatch.setattr(Settings.get(), "sas_url", f"{server.url}/token")
    monkeypatch.setattr(Settings.get(), "subscription_key", None)
    monkeypatch.setattr(
        planetary_computer, "sign_url", lambda url: sign(url).replace(AZURE, f"{server.url}/signed")
    )


def test_addresses_are_signed_again_when_they_expire(tmp_path, server, signing, landsat):
    path = save(tmp_path / "item.json", at(AZURE, landsat))
    with open_scene(path) as scene:
        stamps, first = scene.stamps(), scene.read(Box(0, 0, 32, 32))[0]
        for token in planetary_computer.sas.TOKEN_CACHE.values():
            token.expiry = token.expiry.replace(year=2020)
        assert_array_equal(scene.read(Box(0, 0, 32, 32))[0], first)
        assert scene.stamps() == stamps
    assert sum("/token/" in line for line in server.requests()) == 2


def test_no_signature_is_written_or_printed(tmp_path, signing, landsat):
    item = at(AZURE, landsat)
    for asset in item["assets"].values():
        asset["href"] += "?se=0&sig=secret0"
    missing = json.loads(json.dumps(item).replace("06-15", "06-16").replace("0615", "0616"))
    source = save(tmp_path / "in.json", [item, missing])
    made = rsisr.series(source, tmp_path / "cube", bbox=item["bbox"], model="bicubic")
    assert [date.status for date in made.dates] == ["done", "failed"]
    written = b"".join(p.read_bytes() for p in (tmp_path / "cube").rglob("*") if p.is_file())
    assert b"secret" not in written and "secret" not in json.dumps(made.as_json())


@pytest.mark.parametrize("text", ["<html>", "[]", '{"type": "Feature"}', '{"type": "Catalog"}'])
def test_what_is_no_item_is_refused_in_a_line(tmp_path, text):
    (tmp_path / "item.json").write_text(text)
    with pytest.raises(InputError, match=r"item\.json: is (not valid STAC|a Catalog)"):
        open_scene(tmp_path / "item.json")


def test_an_item_is_written_beside_a_result(tmp_path):
    source, out = write_landsat(tmp_path / "scene").folder, tmp_path / "out.tif"
    options = {"model": "bicubic", "qa": tmp_path / "qa.tif"}
    result = upscaled(source, out, **options)
    Path(beside := tmp_path / "out.json").write_text("mine")
    with pytest.raises(OutputError, match=r"out\.json: it exists"):
        rsisr.upscale(source, out, stac_item=True, **options)
    beside.unlink()
    assert rsisr.upscale(source, out, stac_item=True, **options).status == "done"
    assert rsisr.upscale(source, out, stac_item=True, **options).status == "skipped"
    item = pystac.Item.from_file(beside)
    assert_array_equal(odc.stac.load([item]).nir[0], result.pixels[3])
    assert item.assets["image"].extra_fields["raster:bands"][0]["offset"] == -0.2
    assert item.assets["qa"].href == "./qa.tif"
    with pytest.raises(InputError, match="has no date, which --stac-item needs"):
        rsisr.upscale(write_stack(tmp_path / "in.tif"), tmp_path / "x.tif", stac_item=True)
