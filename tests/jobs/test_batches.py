"""Many scenes through the Python API."""

import os
import threading

import pytest
from products import encode, landscape, pack, product_id, write_landsat, write_stack
from running import read

import rsisr
from rsisr.engine import Model
from rsisr.errors import InputError, ModelError, UsageError
from rsisr.jobs import job, plan, weights
from rsisr.jobs.provenance import label, public_name
from rsisr.writers.cog import CogWriter

PATIENCE = 120


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def statuses(*arguments, **options):
    return [result.status for result in rsisr.upscale_all(*arguments, **options)]


def test_a_batch_gives_what_single_runs_give_with_one_model(tmp_path, scenes, monkeypatch):
    weights._load.cache_clear()
    sources, loads, load = scenes(*"dcbae"), [], Model.load
    monkeypatch.setattr(Model, "load", lambda *given: loads.append(given) or load(*given))
    results = list(rsisr.upscale_all(sources, tmp_path / "new" / "out"))
    assert len(loads) == 1
    assert [result.input for result in results] == list(map(str, sources))
    for source, result in zip(sources, results, strict=True):
        assert result.output == tmp_path / "new" / "out" / source.name
        alone = rsisr.upscale(source, tmp_path / source.name)
        assert result.output.read_bytes() == alone.output.read_bytes()


def test_bad_scenes_fail_in_one_line_and_the_rest_go_on(tmp_path, scenes):
    first, cut, page, last = scenes("first", "cut", "page", "last")
    os.truncate(cut, cut.stat().st_size // 2)
    page.write_text("<html>Sign in</html>")
    (empty := tmp_path / "empty").mkdir()
    bad = [cut, page, tmp_path / "absent.tar", empty, tmp_path / f"{'n' * 300}.tif"]
    results = list(rsisr.upscale_all([first, *bad, last], tmp_path / "out"))
    assert [result.status for result in results] == ["done", *["failed"] * len(bad), "done"]
    for source, result in zip(bad, results[1:], strict=False):
        assert source.name in result.error
        assert "unexpected" not in result.error
    assert names_in(tmp_path / "out") == {"first.tif", "last.tif"}


@pytest.mark.parametrize(
    ("owner", "name"), [(job, "job_id"), (Model, "in_batches"), (CogWriter, "finish")]
)
def test_a_bug_at_any_stage_fails_one_scene(tmp_path, scenes, monkeypatch, owner, name):
    original, bugs = getattr(owner, name), iter([KeyError("two\nlines")])

    def faulty(*arguments):
        if bug := next(bugs, None):
            raise bug
        return original(*arguments)

    monkeypatch.setattr(owner, name, faulty)
    results = list(rsisr.upscale_all(scenes(*"abcd"), tmp_path / "out"))
    (failed,) = (result for result in results if result.status == "failed")
    assert failed.error.startswith(f"{failed.input}: unexpected KeyError")
    assert len(names_in(tmp_path / "out")) == 3


def test_scenes_overlap_and_results_keep_their_order(tmp_path, scenes, monkeypatch):
    finish, second_is_finished = CogWriter.finish, threading.Event()

    def first_is_slow(writer):
        if writer._path.stem == "a":
            assert second_is_finished.wait(PATIENCE)
        finish(writer)
        second_is_finished.set()

    monkeypatch.setattr(CogWriter, "finish", first_is_slow)
    results = rsisr.upscale_all(scenes(*"ab"), tmp_path / "out")
    assert [result.output.stem for result in results] == ["a", "b"]


def test_progress_never_runs_backwards(tmp_path, scenes):
    seen, large = [], write_stack(tmp_path / "large.tif", encode(landscape(150, 150)))
    small = scenes("a", "b")
    options = {"model": "bicubic", "tile_size": 64, "mgrs": "all", "bbox_crs": "EPSG:32633"}
    options |= {"bbox": (350_000, 5_345_000, 355_000, 5_350_000)}
    sources = [small[0], large, tmp_path / "absent.tif", small[1]]
    statuses(sources, tmp_path / "out", progress=lambda *pair: seen.append(pair), **options)
    shares = [done / total for done, total in seen]
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)


def test_a_dry_run_tells_which_scenes_lack_a_pan_band(tmp_path):
    folders = [
        write_landsat(tmp_path / kind, kind=kind, pan=kind == "l8-l1" or None).folder
        for kind in ("l8-l1", "l9-l2")
    ]
    results = rsisr.upscale_all(folders, tmp_path / "out", dry_run=True)
    assert [r.as_json()["notes"]["pan"].partition(":")[0] for r in results] == ["found", "none"]


def test_a_dry_run_tells_what_a_run_then_does(tmp_path, scenes):
    sources, out = scenes("made", "theirs", "new"), tmp_path / "out"
    assert statuses(sources, out, dry_run=True) == ["planned"] * 3
    assert not out.exists()
    statuses(sources[0], out)
    (out / "theirs.tif").write_text("theirs")
    assert statuses(sources, out, dry_run=True) == ["skipped", "failed", "planned"]
    assert statuses(sources, out) == ["skipped", "failed", "done"]
    assert (out / "theirs.tif").read_text() == "theirs"
    assert statuses(sources, out, overwrite=True) == ["done"] * 3


def test_a_scene_that_another_run_makes_meanwhile_is_skipped(tmp_path, scenes, monkeypatch):
    (source,), original = scenes("a"), plan.plan_deliverables

    def overtaken(*arguments):
        planned = original(*arguments)
        monkeypatch.undo()
        rsisr.upscale(source, tmp_path / "a.tif")
        return planned

    monkeypatch.setattr(plan, "plan_deliverables", overtaken)
    assert statuses(source, tmp_path) == ["skipped"]


def test_a_folder_gives_each_product_its_own_files_and_may_hold_them(tmp_path):
    ids = [write_landsat(tmp_path, date=date).id for date in ("20200615", "20200701")]
    extras = {"qa": "qa.tif", "preview": "look.png"}
    assert statuses(tmp_path, tmp_path / "out", **extras) == ["done"] * 2
    expected = {f"{id}{end}" for id in ids for end in (".tif", "_qa.tif", "_look.png")}
    assert names_in(tmp_path / "out") == expected
    assert statuses(tmp_path, tmp_path / "out", **extras) == ["skipped"] * 2


def test_every_tile_of_every_scene_has_its_own_name(tmp_path, scenes):
    sources, box = scenes("a", "b"), {"bbox": (350_100, 5_349_500, 350_600, 5_349_900)}
    options = {"mgrs": "all", "bbox_crs": "EPSG:32633", **box}
    results = rsisr.upscale_all(sources, tmp_path / "in", **options)
    assert [[path.name for path in result.outputs] for result in results] == [
        [f"{stem}_32UQU.tif", f"{stem}_33UUP.tif"] for stem in "ab"
    ]
    with pytest.raises(UsageError, match="is an input"):
        statuses([*sources, tmp_path / "in" / "a_33UUP.tif"], tmp_path / "in", **options)


@pytest.mark.parametrize("packed", [False, True])
def test_level_1_beside_level_2_only_lends_its_pan_band(tmp_path, packed):
    for kind, pan in (("l8-l2", None), ("l8-l1", True)):
        folder = tmp_path / (kind if packed else "both")
        product = write_landsat(folder, landscape(64, 64), kind=kind, pan=pan)
        if packed:
            pack(folder, tmp_path / "both" / f"{product.id}.tar")
    result = rsisr.upscale(tmp_path / "both", tmp_path / "out.tif")
    assert read(result.output).tags["PRODUCT_ID"] == product_id("l8-l2")
    assert f"{product.id}_B8.TIF" in result.notes["pan"]
    write_landsat(tmp_path / "both", kind="l8-l1", date="20200701")
    with pytest.raises(InputError, match="holds 2 products"):
        rsisr.upscale(tmp_path / "both", tmp_path / "other.tif")


@pytest.mark.parametrize(
    ("names", "options", "cause"),
    [
        (["a.tif", "deep/a.tif"], {}, "would both write"),
        (["scene.tif", "SCENE.tar"], {}, "would both write"),
        (["a.tif", "a_qa.tif"], {"qa": "qa.tif"}, "would both write"),
        (["a.tif", "out/b.tif"], {"overwrite": True}, "is an input"),
        (["a.tif", "out/a_qa.tif.tar"], {"qa": "qa.tif.tar"}, "is an input"),
        (["a.tif", "b.tif"], {"qa": "masks/qa.tif"}, "without a folder"),
        (["a.tif", "b.tif"], {"pan": "B8.TIF"}, "one scene's band"),
        (["a.tif", "b.tif"], {"routes": "routes.tif"}, "no routes"),
        (["a.tif", "b.tif"], {"co": ["COMPRESS=JPEG"]}, "COMPRESS"),
        (["a.tif", "b.tif"], {"mgrs": "nowhere"}, "not a Sentinel-2 tile"),
        (["a.tif", "b.tif"], {"bbox": (0, 5, 1, 4)}, "no area"),
    ],
)
def test_wrong_usage_is_refused_before_any_scene(tmp_path, names, options, cause):
    with pytest.raises(UsageError, match=cause):
        next(rsisr.upscale_all([tmp_path / name for name in names], tmp_path / "out", **options))
    assert not (tmp_path / "out").exists()


def test_an_input_behind_a_link_is_not_replaced(tmp_path, scenes):
    target = write_stack(tmp_path / "out" / "a.tif")
    (link := tmp_path / "b.tif").symlink_to(target)
    with pytest.raises(UsageError, match="is an input"):
        statuses([*scenes("a"), link], tmp_path / "out", overwrite=True)


def test_what_only_loading_finds_stops_the_batch(tmp_path, scenes):
    with pytest.raises(ModelError, match="no such CUDA GPU"):
        next(rsisr.upscale_all(scenes(*"abcd"), tmp_path / "out", device="cuda:99"))
    assert not names_in(tmp_path / "out")


@pytest.mark.parametrize(
    "address",
    [
        "https://user:SECRET@host.invalid/a.tif?path=x/y&signature=SECRET",
        "/vsicurl/https://host.invalid/a.tif?signature=SECRET",
        "/vsicurl?url=https%3A%2F%2Fhost.invalid%2Fa.tif%3Fsignature%3DSECRET",
    ],
)
def test_no_secret_of_an_address_is_in_its_name(address):
    assert "SECRET" not in public_name(address) + label(address)
