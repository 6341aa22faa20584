import numpy as np
import pytest
import torch
from products import landscape
from scipy import ndimage

from rsisr.bands import CORE_BANDS
from rsisr.evaluation import fsim, measures, report
from rsisr.evaluation.calibration import LEVELS, Calibration
from rsisr.evaluation.lpips import Lpips
from rsisr.evaluation.scoring import SAMPLED_WINDOWS, Trial, Window, divide, sample, score
from rsisr.grids.box import Box


def blurred_pair(height=64, width=80):
    truth = landscape(height, width).astype(np.float32) * 2
    return ndimage.uniform_filter(truth, (1, 5, 5)), truth, np.ones((height, width), bool)


def scores_of(*windows):
    trial = Trial("dataset", "a", "b", CORE_BANDS, 3, windows, len(windows), [])
    return score(trial, None)[0].scores


def window_of(result, truth, valid, file="f"):
    return Window(file, truth, valid, {"cubic": result}, {})


@pytest.mark.parametrize(
    ("shape", "known"),
    [  # FSIM as piq 0.8 gives it, and the others as torchmetrics 1.9 does
        ((64, 80), {"fsim": 0.818206, "ssim": 0.735543, "sam": 1.512107, "ergas": 3.937242}),
        ((75, 91), {"fsim": 0.818075, "ssim": 0.743239, "sam": 1.361165, "ergas": 3.753779}),
    ],
)
def test_measures_agree_with_other_implementations(shape, known):
    found = scores_of(window_of(*blurred_pair(*shape)))["cubic"]
    assert {key: found[key] for key in known} == pytest.approx(known, abs=2e-5)


def test_measures_of_uniform_images_follow_from_their_definitions():
    truth = np.ones((4, 20, 20), np.float32) * np.float32([0.1, 0.1, 0.1, 0.3])[:, None, None]
    found = scores_of(window_of(truth + np.float32(0.1), truth, np.ones((20, 20), bool)))["cubic"]
    assert found["rmse"] == pytest.approx(0.1)
    assert found["psnr"] == pytest.approx(20)
    assert found["ndvi_error"] == pytest.approx(1 / 2 - 1 / 3)


def test_lsd_error_of_stripes_against_a_plain():
    stripes = np.tile(np.float32([0, 0, 0.3]), (1, 9, 3))
    errors = measures.lsd_errors(np.zeros_like(stripes), stripes, np.ones((9, 9), bool))
    assert errors == pytest.approx(np.full(49, np.std([0, 0, 0.3])))


def test_black_pixels_have_no_angle():
    result, truth = np.float32([[[1, 0]], [[0, 0]]]), np.float32([[[1, 1]], [[1, 1]]])
    assert measures.spectral_angles(result, truth, np.ones((1, 2), bool)) == pytest.approx([45])


def test_what_lies_under_nodata_changes_no_measure():
    result, truth, valid = blurred_pair()
    valid[20:40, 10:50] = False
    clean = scores_of(window_of(result, truth, valid))
    spoilt = window_of(np.where(valid, result, 9), truth * valid, valid)
    assert scores_of(spoilt) == clean


def test_windows_pool_within_a_file_and_files_are_averaged():
    _, truth, valid = blurred_pair()
    near, far = truth + np.float32(0.01), truth + np.float32(0.1)
    one = scores_of(window_of(near, truth, valid), window_of(far, truth, valid))
    two = scores_of(window_of(near, truth, valid), window_of(far, truth, valid, "other"))
    assert one["cubic"]["psnr"] == pytest.approx(-10 * np.log10((0.01**2 + 0.1**2) / 2))
    assert two["cubic"]["psnr"] == pytest.approx(30)


def test_flat_images_are_alike():
    flat = fsim.features(np.zeros((1, 16, 16), np.float32))
    alike, weights = fsim.similarity(flat, flat, np.ones((16, 16), bool))
    assert np.average(alike, weights=weights) == pytest.approx(1)


def test_lpips_weighs_channels_and_leaves_out_nodata():
    class Colours(torch.nn.Module):
        def forward(self, rgb, taps):
            return [rgb] * len(taps)

    lpips = Lpips(Colours(), [torch.tensor([1.0, 2, 4]).view(1, 3, 1, 1)] * 5, torch.device("cpu"))
    red = np.zeros((16, 16, 3), np.uint8) + np.uint8([200, 0, 0])
    half_green, valid = red.copy(), np.ones((16, 16), bool)
    half_green[:8] = 0, 90, 0
    assert lpips.distances([red, half_green], red, valid) == pytest.approx([0, 5 * (1 + 2) / 2])
    valid[:8] = False
    assert lpips.distances([half_green], red, valid) == [0]


def test_power_spectrum_peaks_at_a_wave_s_frequency():
    wave = np.tile(np.sin(2 * np.pi * 0.2 * np.arange(90, dtype=np.float32)), (1, 70, 1))
    assert report.FREQUENCIES[report.power_spectrum(wave).argmax()] == pytest.approx(0.2)


def test_a_large_raster_is_sampled_evenly_where_it_has_data():
    boxes = divide(Box(0, 0, 23_000, 23_000), 384)
    assert sum(box.area for box in boxes) == 23_000**2
    chosen, note = sample(boxes, lambda box: np.array(box.left > 11_500))
    assert len(set(chosen)) == SAMPLED_WINDOWS
    assert "sample" in note
    assert min(box.left for box in chosen) > 11_500
    assert {box.top // 5750 for box in chosen} == {0, 1, 2, 3}


def test_sigma_is_ranked_in_each_band_over_all_of_a_file_s_windows():
    random, calibration = np.random.default_rng(0), Calibration(2)
    sigmas = np.sort(random.lognormal(-6, 0.7, 40_000)) * np.array([[1], [30]])
    errors = random.normal(0, sigmas)
    for window in np.split(np.arange(40_000), 4):
        calibration.add(errors[:, window], sigmas[:, window])
    calibration.add(np.ones((2, 9000)), np.zeros((2, 9000)))  # nodata
    found, squares = calibration.scores(), errors**2
    assert [found[level] for level in LEVELS] == pytest.approx([*map(float, LEVELS)], abs=0.01)
    assert found["coverage"] == pytest.approx(np.mean(abs(errors) < 1.645 * sigmas), abs=1e-4)
    held = squares[:, -4000:].sum(1) / squares.sum(1)
    assert found["top_tenth"] == pytest.approx(held.mean(), abs=1e-3)


def test_a_sigma_that_is_alike_everywhere_points_at_nothing():
    calibration = Calibration(1)
    calibration.add(np.linspace(0, 1, 100)[None], np.ones((1, 100)))
    assert calibration.scores()["top_tenth"] == pytest.approx(0.1)
