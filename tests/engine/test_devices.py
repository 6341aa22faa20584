"""Memory, precision and threads. The CUDA tests run wherever there is a GPU."""

import numpy as np
import pytest
import torch
from products import encode, landscape, write_stack
from running import upscaled

from rsisr.engine import Encoding, Model
from rsisr.errors import ModelError, UsageError
from rsisr.jobs import weights
from rsisr.nets import hardware
from rsisr.nets.catalog import Header, shipped_weights
from rsisr.nets.recipe import FastShape, Recipe
from rsisr.nets.weights import encode_weights
from rsisr.nets.wrapper import Upscaler

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")


@pytest.fixture
def scene(tmp_path):
    yield write_stack(tmp_path / "in.tif", encode(landscape(100, 100)))
    weights._load.cache_clear()  # a model remembers that memory ran out


@pytest.mark.parametrize(("owner", "name"), [(Upscaler, "forward"), (Encoding, "encode")])
def test_running_out_of_memory_at_any_stage_halves_the_batch(scene, monkeypatch, owner, name):
    options = {"tile_size": 32, "batch_size": 8, "threads": 1, "precision": "float32"}
    expected, original, faults = upscaled(scene, **options), getattr(owner, name), [1, 1]

    def faulty(*given):
        if faults and faults.pop():
            raise torch.OutOfMemoryError
        return original(*given)

    monkeypatch.setattr(owner, name, faulty)
    assert np.abs(upscaled(scene, **options).values - expected.values).max() <= 1
    faults += [1] * 9
    with pytest.raises(ModelError, match="tile size"):
        upscaled(scene, **options)


def test_a_batch_never_grows_again():
    model = Model.load(shipped_weights("bicubic"), "cpu")

    def compute(batch):
        if len(batch) == 8:
            model.largest_batch = 1  # as another thread has found meanwhile
            raise torch.OutOfMemoryError
        return [len(batch)]

    assert model.in_batches(compute, range(8)) == [1] * 8


def test_a_gpu_without_kernels_gives_way_to_the_cpu(monkeypatch, caplog):
    def no_kernel(*_, **__):
        raise RuntimeError("no kernel image is available\nfor execution")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert hardware.choose_device("auto").type == "cpu"
    assert "no kernel image is available)" in caplog.text
    with pytest.raises(ModelError, match="no kernel image"):
        hardware.choose_device("cuda")


def test_a_callers_tf32_is_off_for_our_work_alone(scene):
    backends, seen = (torch.backends.cudnn.conv, torch.backends.cuda.matmul), set()
    before = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "tf32"
    upscaled(
        scene, progress=lambda done, _: done and seen.update(b.fp32_precision for b in backends)
    )
    after = {backend.fp32_precision for backend in backends}
    for backend, precision in zip(backends, before, strict=True):
        backend.fp32_precision = precision
    assert (seen, after) == ({"ieee"}, {"tf32"})


def test_a_plain_network_sees_reflectance_whatever_the_units(tmp_path):
    recipe = Recipe("plain", wrapper=False, pan=False, network=FastShape(width=4, depth=2))
    torch.manual_seed(0)
    (path := tmp_path / "plain.safetensors").write_bytes(
        encode_weights(Upscaler(recipe), Header(recipe, "nothing", 0))
    )
    numbers = encode(landscape())
    stored = {"numbers": numbers, "floats": (numbers * 2.75e-5 - 0.2).astype("float32")}
    first, second = (
        upscaled(write_stack(tmp_path / f"{name}.tif", pixels), weights=path, units="reflectance")
        for name, pixels in stored.items()
    )
    assert np.abs(first.values - second.values).max() < 1e-3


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
def test_cuda_agrees_with_the_cpu(scene, model, precision, tolerance):
    cpu = upscaled(scene, model=model, device="cpu", precision="float32").values
    gpu = upscaled(scene, model=model, device="cuda", precision=precision).values
    assert np.std(gpu - cpu) < tolerance * cpu[3].std() + 0.5


@needs_cuda
def test_cuda_writes_the_file_that_the_cpu_does(tmp_path):
    scene = write_stack(tmp_path / "in.tif", encode(landscape(150, 150)))
    cpu, gpu = (
        upscaled(scene, device=device, precision="float32", tile_size=32, grid="native")
        for device in ("cpu", "cuda")
    )
    assert np.abs(gpu.values - cpu.values).max() <= 1


@needs_cuda
def test_cuda_recovers_from_running_out_of_memory(tmp_path):
    scene = write_stack(tmp_path / "in.tif", encode(landscape(1280, 1280)))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1.5e9 / torch.cuda.mem_get_info()[1])
    try:
        assert upscaled(scene, model="ngstgan", device="cuda", batch_size=24).valid.all()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_overlapping_scenes_give_the_callers_threads_back():
    before = torch.get_num_threads()
    hardware.use_threads(3)
    try:
        first, second = hardware.own_settings(), hardware.own_settings()
        first.__enter__(), second.__enter__()
        assert torch.get_num_threads() == 1
        first.__exit__(None, None, None), second.__exit__(None, None, None)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
