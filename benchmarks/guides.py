"""Guides of other dates, and the uncertainty, on simulated Landsat, through the product.

python benchmarks/guides.py SENTINEL2 [--split test] [--model NAME_OR_FILE] [--only GROUP ...]
"""

import argparse
import tempfile

import numpy as np
import torch
from affine import Affine
from scipy.ndimage import gaussian_filter
from trials import (
    FINE,
    NAMES,
    Scores,
    Trial,
    places,
    print_table,
    reflectance,
    simulated_trials,
    write,
)

from rsisr.dataset.simulate import one_step_up

SERIES = ("austria", "finland", "narrabeen")  # other places' files are different ground
SIGMA_90 = 1.645
TENTHS = ["top tenth of values", "baseline", "top tenth of pixels", "baseline"]


def series_trials(folder, split, scratch, swir=False):
    """(place, trial, guides by kind): each date is the truth in turn."""
    for place, paths in places(folder, split).items():
        images = [reflectance(path) for path in paths] if place.startswith(SERIES) else []
        if swir:
            bands = [torch.from_numpy(image) for image in images if len(image) == 6]
            images = [one_step_up(image[:4], image[4:, ::2, ::2]).numpy() for image in bands]
        count = len(images)
        files = [guide_file(scratch, str(i), image) for i, image in enumerate(images)]
        for i, image in enumerate(images):
            trial = Trial.simulated(scratch, image if swir else image[:4], i, 9 if swir else 18)
            near = i + 1 if i + 1 < count else i - 1
            kinds = {"near": [near], "far": [(i + count // 2) % count]}
            kinds |= {"two": [i - 1, i + 1]} if 0 < i < count - 1 else {}
            trial.near = images[near]
            yield place, trial, {kind: [files[j] for j in js] for kind, js in kinds.items()}


def guide_file(scratch, name, image, transform=FINE):
    return write(f"{scratch}/guide-{name}.tif", image[:4], transform, names=NAMES[:4])


def calibration(trial, result, sigma):
    """The percentage of errors within 1.645 σ in each band, and of squares in σ's top tenth.

    The tenth is of all bands' values, and then of whole pixels. The baseline in place of σ is the
    local RMS of the correction to cubic.
    """
    error, squares = trial.inner(result - trial.truth), (result - trial.cubic) ** 2

    def top_tenth(ranked, lost):
        return 100 * lost[ranked >= np.quantile(ranked, 0.9)].sum() / lost.sum()

    held = 100 * (np.abs(error) < SIGMA_90 * trial.inner(sigma)).mean((1, 2))
    variances = [trial.inner(x) for x in (sigma**2, gaussian_filter(squares, (0, 1.5, 1.5)))]
    of_values = [top_tenth(each, error**2) for each in variances]
    return [*held, *of_values, *(top_tenth(each.sum(0), (error**2).sum(0)) for each in variances)]


def with_sigma(trial, model, pan, **options):
    result = trial.upscaled(model, pan, uncertainty=trial.folder / "sigma.tif", **options)
    return result, trial.read(trial.folder / "sigma.tif")


def gains(given, scratch):
    table, sigmas, least = Scores(), Scores(), np.inf
    for place, trial, guides in series_trials(given.folder, given.split, scratch):
        for pan in (False, True):
            alone = trial.gain(trial.upscaled(given.model, pan))
            table.add("no guide" + " + pan" * pan, place, [alone])
            for kind, files in guides.items():
                result, sigma = with_sigma(trial, given.model, pan, guide=files)
                table.add(kind + " + pan" * pan, place, [trial.gain(result)])
                sigmas.add(kind + " + pan" * pan, place, calibration(trial, result, sigma))
                least = min(least, trial.gain(result) - alone)
    print_table("guide", ["gain, dB"], table.means())
    print(f"the least that a guide adds to any file: {least:+.2f} dB\n")
    print_table("within 1.645 σ, %", [*NAMES[:4], *TENTHS], sigmas.means())


def swir(given, scratch):
    table = Scores()
    for place, trial, guides in series_trials(given.folder, given.split, scratch, swir=True):
        for kind, files in {"no guide": [], **guides}.items():
            results = (trial.upscaled(given.model, pan, guide=files) for pan in (False, True))
            table.add(kind, place, [trial.gain(result, slice(4, 6)) for result in results])
    print_table("SWIR one step up, dB", ["without pan", "with pan"], table.means())


def faults(given, scratch):
    """The near guide, as it might really come."""
    table = Scores()
    mixing = np.array([[1.1, 0.1, 0, 0], [0.05, 0.8, 0.05, 0], [0, 0.1, 1.2, 0], [0, 0, 0.1, 0.85]])
    for place, trial, guides in series_trials(given.folder, given.split, scratch):
        mixed = np.tensordot(mixing, trial.near[:4], 1) + 0.03
        moved = Affine.translation(12, -9) @ FINE
        kinds = {
            "as it is": guides["near"],
            "15 m out of register": guide_file(scratch, "moved", trial.near, moved),
            "other gains and band-passes": guide_file(scratch, "mixed", mixed),
        }
        for kind, guide in kinds.items():
            table.add(kind, place, [trial.gain(trial.upscaled(given.model, guide=guide))])
    print_table("near guide", ["gain, dB"], table.means())


def unguided(given, scratch):
    for has_swir in (False, True):
        table = Scores()
        for place, trial in simulated_trials(given.folder, given.split, scratch, has_swir):
            for pan in (False, True):
                found = calibration(trial, *with_sigma(trial, given.model, pan))
                table.add("no guide" + " + pan" * pan, place, found)
        print_table("within 1.645 σ, %", [*trial.names, *TENTHS], table.means())


GROUPS = {group.__name__: group for group in (gains, swir, faults, unguided)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--split", default="test")
    parser.add_argument("--model", default="fast")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.only:
            GROUPS[name](arguments, folder)
