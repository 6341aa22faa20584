import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rsisr.writers.overview import halved
from rsisr.writers.spec import RasterSpec

KINDS = [("uint8", 255), ("uint16", 0), ("int16", -9999), ("int32", -1), ("float32", np.nan)]


@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from(KINDS), st.integers(1, 9), st.integers(1, 9), st.sampled_from([0, 0.6]))
def test_a_cell_is_the_mean_of_its_valid_values(kind, rows, columns, share):
    dtype, nodata = kind
    random = np.random.default_rng(rows * 10 + columns)
    top = 1 if dtype == "float32" else np.iinfo(dtype).max
    pixels = random.uniform(top / 2, top, (rows, columns, 3)).astype(dtype)
    missing = random.random(pixels.shape) < share
    pixels[missing] = nodata
    for (row, column, band), value in np.ndenumerate(halved(pixels, RasterSpec(None, 3, *kind))):
        cell = np.s_[2 * row : 2 * row + 2, 2 * column : 2 * column + 2, band]
        valid = pixels[cell][~missing[cell]]
        expected = valid.mean(dtype=float) if valid.size else nodata
        assert value == pytest.approx(expected, abs=1e-6 if top == 1 else 0.5, nan_ok=True)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_a_mean_never_lands_on_nodata(dtype):
    mean = halved(np.array([[[-1], [1]]], dtype), RasterSpec(None, 1, dtype, 0))
    assert 0 < mean.item() <= 1


def test_without_nodata_zeros_count():
    pixels = np.array([[[0], [8]]], "uint8")
    assert halved(pixels, RasterSpec(None, 1, "uint8", None)).item() == 4


def test_classes_are_picked():
    pixels = np.array([[[1], [9], [4]]], "uint8")
    spec = RasterSpec(None, 1, "uint8", 0, categorical=True)
    assert halved(pixels, spec).ravel().tolist() == [1, 4]
