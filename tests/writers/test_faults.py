import pickle
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from rsisr.errors import OutputError
from rsisr.writers.creation import CreationOptions

HALF_DONE = """
import pickle, sys
from rsisr.writers.cog import CogWriter
arguments, pieces = pickle.load(sys.stdin.buffer)
with CogWriter(*arguments) as writer:
    for index, pixels in enumerate(pieces):
        writer.write(index, pixels)
    print(flush=True)
    sys.stdin.read()
"""


def interrupt(job, pieces, *options, key="key"):
    with pytest.raises(KeyboardInterrupt), job.writer(*options, key=key) as writer:
        job.feed(writer, range(pieces))
        raise KeyboardInterrupt
    return job.path.with_name(f".{job.path.name}.spool")


def unbroken(job, *options):
    whole = job.run(*options)
    job.path.unlink()
    return whole


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_live_run_keeps_others_out_and_a_killed_one_is_resumed(job):
    whole = unbroken(job)
    arguments = job.path, job.spec, job.pieces, CreationOptions(block_shape=(64, 64)), "key"
    pieces = [job.pixels[box.within(job.spec.grid.box)] for box in job.pieces[:9]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HALF_DONE], **pipes) as other:
        pickle.dump((arguments, pieces), other.stdin)
        other.stdin.flush()
        assert other.stdout.readline() == b"\n"
        with pytest.raises(OutputError, match="another run is writing it"):
            job.run()
        other.kill()
    assert other.returncode == -signal.SIGKILL
    assert not job.path.exists()
    with job.writer() as writer:
        assert writer.pending == list(range(4, 12))  # the second row reaches into open blocks
        job.feed(writer, writer.pending)
        writer.finish()
    assert job.path.read_bytes() == whole
    assert job.folder() == [job.path.name]


@pytest.mark.parametrize(
    ("dtype", "nodata", "compress"),
    [
        ("uint16", 0, "DEFLATE"),
        ("int16", -9999, "LZW"),
        ("float32", np.nan, "ZSTD"),
        ("uint8", None, "NONE"),
        ("uint8", 0, "LZMA"),
    ],
)
def test_a_spool_cut_anywhere_resumes_to_the_same_bytes(make_job, dtype, nodata, compress):
    job, option = make_job(dtype=dtype, nodata=nodata, bands=2), f"COMPRESS={compress}"
    whole = unbroken(job, option)
    spool = interrupt(job, len(job.pieces), option)
    assert job.folder() == [spool.name]
    records = spool.read_bytes()
    for length in 5, 50, len(records) // 3, len(records) * 3 // 4, len(records) - 1, len(records):
        spool.write_bytes(records[:length])
        assert unbroken(job, option) == whole
        assert job.folder() == []


def test_a_damaged_record_is_made_again(job):
    whole = unbroken(job)
    spool = interrupt(job, len(job.pieces))
    records = bytearray(spool.read_bytes())
    records[len(records) // 2] ^= 1
    spool.write_bytes(records)
    with job.writer() as writer:
        assert 0 < len(writer.pending) < len(job.pieces)
        job.feed(writer, writer.pending)
        writer.finish()
    assert job.path.read_bytes() == whole


@pytest.mark.parametrize(("options", "key"), [((), "other"), ((), None), (("LEVEL=2",), "key")])
def test_another_key_or_option_starts_afresh(job, options, key):
    interrupt(job, 9)
    with job.writer(*options, key=key) as writer:
        assert writer.pending == list(range(len(job.pieces)))


def test_without_a_key_an_interrupt_leaves_nothing(job):
    interrupt(job, 9, key=None)
    assert job.folder() == []


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_disk_that_fills_leaves_the_older_result(job, share):
    older = job.run()
    with (
        files_limited_to(int(share * (len(older) - 1))),
        pytest.raises(OutputError, match=r"\.tif: cannot write: File too large"),
    ):
        job.run(overwrite=True)
    assert job.folder() == [job.path.name]
    assert job.path.read_bytes() == older


def test_a_spool_damaged_during_the_run_gives_no_result(job):
    with pytest.raises(OutputError, match="damaged"), job.writer() as writer:
        job.feed(writer, writer.pending)
        with job.path.with_name(f".{job.path.name}.spool").open("rb+") as spool:
            spool.seek(5000)
            spool.write(bytes(100))
        writer.finish()
    assert job.folder() == []


def test_a_file_that_appears_meanwhile_is_kept(job):
    with pytest.raises(OutputError, match="--overwrite"), job.writer() as writer:
        job.feed(writer, writer.pending)
        job.path.write_text("theirs")
        writer.finish()
    assert job.path.read_text() == "theirs"
    assert job.folder() == [job.path.name]


def test_overwriting_keeps_the_mtl_and_drops_stale_sidecars(job):
    job.path = job.path.with_name("LC08_L2SP_204023_20200927_20201006_02_T1.tif")
    mtl = job.path.with_name(f"{job.path.stem}_MTL.txt")
    mtl.write_text("GROUP = LANDSAT_METADATA_FILE")
    job.run()
    for suffix in ".aux.xml", ".ovr", ".msk":
        job.path.with_name(job.path.name + suffix).touch()
    job.run(overwrite=True)
    assert job.folder() == [job.path.name, mtl.name]
