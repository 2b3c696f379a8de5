"""What format 1 stored must open for ever. `format_1/` is never written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxcap
from jaxcap.config_files import load_config
from jaxcap.data.store import Store
from jaxcap.training.job import train
from tests.toys import toy_system

FROZEN = Path(__file__).parent / "format_1"
CAPTIONS = ["a red circle", "a red square", "a green circle", "a green square"]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FROZEN, tmp_path / "copy"))


@pytest.mark.parametrize("folder", ["run", "export"])
def test_a_stored_model_gives_its_captions(folder):
    features = np.load("features.npz")
    inputs = [{"appearance": features[f"test{n}"]} for n in range(4)]
    assert jaxcap.load(folder).caption(inputs) == CAPTIONS


def test_a_stored_run_is_still_the_same_run():
    log = Path("run/metrics.jsonl").read_text()
    assert train(load_config("settings.yaml"))[1].captions == CAPTIONS
    assert Path("run/metrics.jsonl").read_text() == log


def test_a_stored_feature_store_gives_its_rows():
    store = Store(Path("store"), np.dtype(np.float16), (2,), {})
    assert (store["a"].tolist(), store["b"].tolist()) == ([[1, 2], [3, 4]], [[5, 6]])


@pytest.mark.parametrize("model", json.loads((FROZEN / "weight_names.json").read_text()).items())
def test_weights_keep_their_names(model):
    name, weights = model
    assert sorted(toy_system(name)[1]) == weights
