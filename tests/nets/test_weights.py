"""Weights files, recipes and the catalog."""

import json
import pickle

import pytest
import safetensors.torch
import torch

from rsisr.errors import ModelError
from rsisr.nets import catalog
from rsisr.nets.weights import load_network
from rsisr.nets.wrapper import Upscaler
from rsisr.shipping import shipped


def rewritten(path, header=None, tensors=None):
    source = catalog.shipped_weights("fast")
    with safetensors.safe_open(source, "pt") as file:
        stored = json.loads(file.metadata()["rsisr"]) | (header or {})
    content = safetensors.torch.load_file(source) | (tensors or {})
    safetensors.torch.save_file(content, path, {"rsisr": json.dumps(stored)})


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was run",)


HUGE = {
    "name": "x",
    "bands": 512,
    "network": {"kind": "ngstgan", "width": 504, "groups": 32, "layers": 32, "mlp_ratio": 32},
}
BAD_FILES = {
    "missing": lambda path: None,
    "cut": lambda path: path.write_bytes(catalog.shipped_weights("fast").read_bytes()[:-99]),
    "pickle": lambda path: path.write_bytes(pickle.dumps(Trap())),
    "foreign": lambda path: safetensors.torch.save_file({"a": torch.zeros(1)}, path),
    "newer": lambda path: rewritten(path, {"format_version": 99}),
    "mismatched": lambda path: rewritten(path, {"recipe": {"name": "x"}}),
    "huge": lambda path: rewritten(path, {"recipe": HUGE}),
    "nan": lambda path: rewritten(
        path, tensors={"filters.0": torch.full((36, 4, 5, 5), torch.nan)}
    ),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_gets_one_line_that_names_it(tmp_path, kind):
    BAD_FILES[kind](tmp_path / "w.safetensors")
    with pytest.raises(ModelError, match=r"^[^\n]*w\.safetensors: [^\n]*$"):
        load_network(tmp_path / "w.safetensors")


def test_weights_must_be_of_the_named_model():
    with pytest.raises(ModelError, match="fast weights, not pcfi"):
        catalog.find_weights("pcfi", catalog.shipped_weights("fast"))


def test_a_misspelt_recipe_key_is_named(tmp_path):
    (tmp_path / "r.toml").write_text('name = "r"\r\n[training]\r\nstep = 5\r\n', "utf-8-sig")
    with pytest.raises(ModelError, match="`step`"):
        catalog.find_recipe(tmp_path / "r.toml")


@pytest.mark.parametrize("path", sorted(shipped("models").glob("*.toml")), ids=lambda p: p.stem)
def test_every_recipe_builds_its_model(path):
    recipe = catalog.find_recipe(path.stem)
    assert recipe.name == path.stem
    assert Upscaler(recipe)(torch.rand(1, 4, 40, 40)).shape == (1, 4, 96, 96)


def test_shipped_weights_carry_their_recipe_and_scores(model):
    header = catalog.read_header(catalog.shipped_weights(model))
    assert header.recipe == catalog.find_recipe(model)
    assert {"test", catalog.SPEED} <= header.scores.keys()
    assert (shipped("models") / f"{model if header.recipe.network else 'baselines'}.md").is_file()
