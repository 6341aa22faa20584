"""A dataset, checkpoint and weights that rsisr 0.1.0 wrote: 20 steps of a 4-wide `fast`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import rsisr
from rsisr.dataset.store import Dataset
from rsisr.nets.weights import load_network
from rsisr.training.checkpoint import read_progress

ROWS, COLUMNS = np.indices((48, 48))
STRIPES = 900 * ((ROWS + 4) // 13 % 2) + 700 * (COLUMNS // 17 % 2)
TEST_ITEM = np.stack([400 + 300 * band + STRIPES for band in range(4)]).astype("int16")


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    return tmp_path


def test_the_dataset_opens_with_each_item_a_place(stored):
    dataset = Dataset(stored / "dataset")
    [[item]] = dataset.places("test")
    assert (dataset.manifest.format_version, item.parts, item.date) == (1, ("high",), None)
    np.testing.assert_array_equal(dataset.load(item), TEST_ITEM, strict=True)


def test_the_weights_predict_what_they_did(stored):
    pixels = torch.from_numpy(TEST_ITEM[None, :, :36:3, :36:3]).float()
    result = load_network(stored / "run/best.safetensors")(pixels)
    assert result[0, 0, 5, :4].tolist() == pytest.approx(
        [1355.56, 1299.62, 1220.8, 1224.68], abs=0.02
    )


def test_the_checkpoint_resumes_on_its_dataset(stored):
    rsisr.train(stored / "dataset", stored / "run", resume=True, steps=22, threads=1, device="cpu")
    log = read_progress(stored / "run/checkpoint.safetensors").log
    assert [row["step"] for row in log] == [0, 10, 20, 22]
    assert log[2]["val"] == pytest.approx(-0.3609115)
