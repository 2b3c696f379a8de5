import math

import numpy as np
import pytest

from jaxcap.checkpoints import CheckpointWriter
from tests.toys import CONFIGS, MODELS, config_of, read_log


@pytest.mark.parametrize("name", CONFIGS)
def test_every_shipped_config_takes_a_step_in_each_stage(train_toy, tmp_path, name):
    run, _ = train_toy(
        name, tmp_path, "train.steps=1", "train.test=false", "train.include_validation=true"
    )
    log = read_log(tmp_path)
    assert [line["stage"] for line in log] == [stage.name for stage in run.system().stages()]
    assert all(math.isfinite(line["loss"]) and line["captions_per_second"] > 0 for line in log)


@pytest.mark.parametrize("model", MODELS)
def test_a_run_stopped_at_every_save_ends_as_an_unbroken_one(
    train_toy, tmp_path, monkeypatch, model
):
    name, more = config_of(model), ["train.validations=2", "train.test=false"]
    unbroken, _ = train_toy(name, tmp_path / "unbroken", *more)
    save, stops = CheckpointWriter.save, 0

    def save_and_stop(self, *arguments):
        save(self, *arguments)
        with (tmp_path / "broken" / "metrics.jsonl").open("a") as log:
            log.write('{"stage": "written after the checkpoint')
        raise KeyboardInterrupt

    monkeypatch.setattr(CheckpointWriter, "save", save_and_stop)
    while True:
        try:
            broken, _ = train_toy(name, tmp_path / "broken", *more)
            break
        except KeyboardInterrupt:
            stops += 1
    assert stops == 2 * len(broken.system().stages())
    np.testing.assert_equal(broken.best_weights(), unbroken.best_weights())
    logs = [
        [line | {"captions_per_second": 0} for line in read_log(r.folder)]
        for r in (broken, unbroken)
    ]
    assert logs[0] == logs[1]
