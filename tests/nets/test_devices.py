"""Memory, precision and threads. The CUDA tests run wherever there is a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from products import encode, landscape, write_stack
from running import upscaled

from rsisr.errors import ModelError, UsageError
from rsisr.nets import hardware
from rsisr.pipeline.predictor import Predictor, Setting, TileInput

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
PIXELS = (landscape(72, 72) * 4e4).astype("float32")


def limited(predictor, most):
    def refuse(_, inputs):
        if len(inputs[0]) > most:
            raise torch.OutOfMemoryError

    predictor.model.register_forward_pre_hook(refuse)
    return predictor


def test_a_batch_halves_until_it_fits():
    tiles = [TileInput(PIXELS * (index + 1)) for index in range(7)]
    expected = Predictor.load(precision="float32").predict(tiles, Setting())
    predictor = limited(Predictor.load(precision="float32"), 2)
    torch.testing.assert_close(predictor.predict(tiles, Setting()), expected, rtol=1e-5, atol=0.05)
    assert predictor.largest_batch <= 2
    with pytest.raises(ModelError, match="--tile-size"):
        limited(predictor, 0).predict(tiles, Setting())


@pytest.mark.parametrize(
    ("features", "expected"),
    [({"avx2": True}, torch.float32), ({"avx512_bf16": True}, torch.bfloat16)],
)
def test_reduced_precision_needs_the_hardware(monkeypatch, features, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert hardware.choose_precision("auto", torch.device("cpu")) == expected


def test_unknown_devices_are_refused():
    with pytest.raises(UsageError, match="--device"):
        hardware.choose_device("gpu")
    with pytest.raises(ModelError, match="no such CUDA GPU"):
        hardware.choose_device("cuda:99")


@pytest.mark.parametrize(
    ("line", "files", "expected"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        (
            "3:cpu,cpuacct:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_cores_are_capped_by_quotas(tmp_path, monkeypatch, line, files, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(16)), raising=False)
    for name, text in {"own": line, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert hardware.usable_cores(tmp_path, tmp_path / "own") == expected


@needs_cuda
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("auto", 1e-2)])
def test_cuda_agrees_with_the_cpu(model, precision, tolerance):
    cpu = Predictor.load(model, device="cpu", precision="float32").predict_array(
        PIXELS, unit=2.5e-5
    )
    gpu = Predictor.load(model, device="cuda", precision=precision).predict_array(
        PIXELS, unit=2.5e-5
    )
    assert np.std(gpu - cpu) < tolerance * PIXELS[3].std()


@needs_cuda
def test_cuda_copies_are_pinned_and_keep_their_order_across_threads():
    predictor = Predictor.load(device="cuda")

    def round_trip(factor):
        return predictor.download(predictor.upload(np.tile(PIXELS, (1, 9, 9)) * factor) + 1)

    with ThreadPoolExecutor(4) as pool:
        for factor, back in enumerate(pool.map(round_trip, range(32))):
            assert torch.from_numpy(back).is_pinned()
            assert (back[:, -72:, -72:] == PIXELS * factor + 1).all()


@needs_cuda
def test_cuda_writes_the_file_that_the_cpu_does(tmp_path):
    scene = write_stack(tmp_path / "in.tif", encode(landscape(150, 150)))
    cpu, gpu = (
        upscaled(scene, device=device, precision="float32", tile_size=32, grid="native")
        for device in ("cpu", "cuda")
    )
    assert np.abs(gpu.values - cpu.values).max() <= 1


@needs_cuda
def test_cuda_recovers_from_running_out_of_memory():
    predictor = Predictor.load("ngstgan", device="cuda")
    tiles = [TileInput(np.tile(PIXELS, (1, 4, 4)))] * 24
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1.5e9 / torch.cuda.mem_get_info()[1])
    try:
        with torch.inference_mode():
            assert len(predictor.predict(tiles, Setting())) == 24
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert predictor.largest_batch < 24


def test_overlapping_scenes_give_the_callers_threads_back():
    before = torch.get_num_threads()
    hardware.use_threads(3)
    try:
        first, second = hardware.one_thread(), hardware.one_thread()
        first.__enter__(), second.__enter__()
        assert torch.get_num_threads() == 1
        first.__exit__(None, None, None), second.__exit__(None, None, None)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
