import errno
import subprocess
import sys

import pytest

from rsisr.errors import OutputError
from rsisr.writers.publish import published


def test_the_name_appears_only_at_the_end(tmp_path):
    path = tmp_path / "preview.png"
    with published(path, overwrite=False) as partial:
        partial.write_text("whole")
        assert partial.suffix == ".png"
        assert not path.exists()
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "whole"


@pytest.mark.parametrize(
    ("failure", "reported", "message"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt, None),
        (OSError(errno.ENOSPC, "No space left"), OutputError, "a.json: .*No space left; free"),
        (OSError(errno.EROFS, "Read-only"), OutputError, "a.json: .*Read-only; choose a folder"),
    ],
)
def test_a_failure_leaves_the_older_file(tmp_path, failure, reported, message):
    path = tmp_path / "a.json"
    path.write_text("older")
    with pytest.raises(reported, match=message), published(path, overwrite=True) as partial:
        partial.write_text("half")
        raise failure
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "older"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("file", "--overwrite"),
        ("folder", "give the name of a file"),
        ("absent/a.png", "does not exist"),
        ("n" * 254, "shorter name"),
    ],
    ids=range(4),
)
def test_refusals_come_before_the_work(tmp_path, name, message):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    with pytest.raises(OutputError, match=message), published(tmp_path / name, overwrite=False):
        pytest.fail("the work began")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "folder"]


def test_it_loads_no_heavy_library():
    program = "import sys, rsisr.writers.publish; print({'rasterio', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
