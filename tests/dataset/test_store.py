import msgspec
import numpy as np
import pytest

from rsisr.dataset.store import MANIFEST, Dataset, Manifest, describe_item, encode_shard
from rsisr.errors import InputError


def stored(folder, array, **fields):
    item = describe_item("a", "train", "shard", {"high": array})
    (folder / "shard").write_bytes(encode_shard({"a/high": array}))
    manifest = Manifest("images", len(array), 2, 1.0, "", [item], **fields)
    (folder / MANIFEST).write_bytes(msgspec.json.encode(manifest))
    return item


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "float32"])
def test_arrays_come_back_exactly(tmp_path, dtype):
    array = np.random.default_rng(0).integers(-40_000, 40_000, (3, 5, 7)).astype(dtype)
    item = stored(tmp_path, array)
    np.testing.assert_array_equal(Dataset(tmp_path).load(item), array, strict=True)


def test_refuses_a_missing_newer_or_damaged_dataset(tmp_path):
    with pytest.raises(InputError, match="not a whole dataset"):
        Dataset(tmp_path)
    stored(tmp_path, np.ones((1, 4, 4), np.uint8), format_version=3)
    with pytest.raises(InputError, match="upgrade rsisr"):
        Dataset(tmp_path)
    item = stored(tmp_path, np.ones((1, 4, 4), np.uint8))
    (tmp_path / "shard").write_bytes((tmp_path / "shard").read_bytes()[:-3])
    with pytest.raises(InputError, match="damaged shard"):
        Dataset(tmp_path).load(item)
