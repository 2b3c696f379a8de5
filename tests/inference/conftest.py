import json
import os
import shutil
from contextlib import closing

import numpy as np
import pytest

from jaxcap import export
from jaxcap.checkpoints import CheckpointWriter, Progress
from jaxcap.config import Extraction
from jaxcap.config_files import load_config
from jaxcap.features.extractor import Extractor
from jaxcap.training.job import train
from jaxcap.training.loop import Trainer
from tests.toys import config_of, shrunk, write_pictures


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """The data's folder, and the overrides that name it."""
    folder = tmp_path_factory.mktemp("private-pictures")
    return folder, write_pictures(folder)


@pytest.fixture(scope="session")
def train_toy(pictures):
    def trained(model, folder, *overrides):
        # Five is the test split's size, so `evaluate` and `caption` compile one program.
        quick = ["train.include_validation=true", "decode.batch_size=5"]
        name = config_of(model)
        settings = [*shrunk(name), *pictures[1], *quick, f"run_dir={folder}", *overrides]
        return train(load_config(name, settings))[0]

    return trained


@pytest.fixture
def start_toy(run, train_toy, monkeypatch):
    """Like `train_toy`, but the first weights are the last: gradients take long to compile."""

    def fit(trainer, first_weights):
        last = Progress(stage=len(trainer.system.stages()) - 1, step=1, done=True)
        with closing(CheckpointWriter(trainer.folder / "checkpoints")) as writer:
            writer.save(last, weights := first_weights(), [np.zeros(1)])
        return weights

    monkeypatch.setattr(Trainer, "fit", fit)  # after `run`, which really trains
    return train_toy


@pytest.fixture(scope="session")
def run(train_toy, tmp_path_factory):
    """Trained for long enough to tell the clips apart, with a backbone from a file."""
    folder = tmp_path_factory.mktemp("private-run")
    Extractor(Extraction("tiny")).save_weights(weights := folder / "private-tiny.safetensors")
    learning = "train.steps=400", "train.optimizer.learning_rate=0.02", "model.dropout=0"
    return train_toy("s2vt", folder / "run", *learning, f"streams.appearance.weights={weights}")


@pytest.fixture(scope="session")
def exported(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "model"
    assert export.main(["--run", str(run.folder), "--output", str(folder)]) == 0
    return folder


@pytest.fixture(scope="session")
def predictions_of(pictures):
    """A run's captions of its test split, by file."""

    def read(run):
        rows = json.loads((run.folder / "test" / "predictions.json").read_text())
        return {pictures[0] / "media" / f"{row['image_id']}.gif": row["caption"] for row in rows}

    return read


@pytest.fixture
def clips(run, predictions_of, tmp_path, monkeypatch):
    """Copies the test split to `clips/` in a new working directory. Gives each path's caption."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clips").mkdir()
    captions = {os.fspath(shutil.copy(p, "clips")): c for p, c in predictions_of(run).items()}
    assert len(set(captions.values())) >= 3
    return captions
