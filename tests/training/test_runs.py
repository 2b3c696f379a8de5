import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxcap import checkpoints
from jaxcap.__main__ import main
from jaxcap.config import Extraction
from jaxcap.config_files import load_config
from jaxcap.errors import UserError
from jaxcap.features.extractor import Extractor
from jaxcap.inference.evaluation import evaluate
from jaxcap.run import Run, claim
from jaxcap.training import loop
from jaxcap.training.initial import initial_weights
from jaxcap.training.job import train
from tests.toys import read_log, write_pictures

NAME = "quickstart"


@pytest.fixture
def copy(finished, tmp_path):
    return Run.open(shutil.copytree(finished.folder, tmp_path / "copy"))


def read(path):
    return json.loads(path.read_text())


def edited_data(folder, edit):
    overrides = write_pictures(folder)
    data = read(folder / "captions.json")
    edit(data)
    (folder / "captions.json").write_text(json.dumps(data))
    return overrides


def test_a_run_leaves_its_settings_logs_predictions_and_scores(finished):
    assert load_config(finished.folder / "config.yaml") == finished.config()
    assert [line["step"] for line in read_log(finished.folder)] == [10, 20]
    assert any((finished.folder / "tensorboard").iterdir())
    predictions = read(finished.folder / "test" / "predictions.json")
    assert [p["image_id"] for p in predictions] == [f"test{n}" for n in range(5)]
    scores = read(finished.folder / "test" / "scores.json")
    assert scores["items_scored"] == scores["items_total"] == 5
    assert {"bleu_4", "rouge_l", "cider"} <= set(scores)


def test_the_default_folder_follows_the_settings_and_data_but_not_their_place(
    settings, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)

    def folder(*more):
        return train(load_config(NAME, settings(NAME, "train.test=false", *more)))[0].folder

    first, moved = folder(), write_pictures(tmp_path / "moved")
    assert not (first / "test").exists()
    assert folder(*moved, "train.checkpoint_every=7", "decode.beam_size=2") == first
    assert folder("seed=1") != first


def test_an_explicit_folder_refuses_other_settings_or_data(train_toy, copy, tmp_path):
    with pytest.raises(UserError, match=r"seed \(was 0, now 1\)"):
        train_toy(NAME, copy.folder, "seed=1")
    other = edited_data(tmp_path / "data", lambda data: data["sentences"].pop(0))
    with pytest.raises(UserError, match="These differ: the train captions"):
        train_toy(NAME, copy.folder, *other)


def test_a_folder_in_use_or_with_other_files_is_refused(train_toy, copy, tmp_path):
    with claim(copy.folder), pytest.raises(UserError, match="another job"):
        train_toy(NAME, copy.folder)
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match=r"config\.yaml would be overwritten"):
        train_toy(NAME, tmp_path)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        Run.open(tmp_path)


def test_the_vocabulary_comes_from_the_training_split(train_toy, tmp_path):
    def edit(data):
        data["sentences"] += [{"video_id": i, "caption": "zebra"} for i in ("validate0", "test0")]

    run, _ = train_toy(NAME, tmp_path / "run", *edited_data(tmp_path, edit), "train.test=false")
    assert "circle" in run.record.vocabulary
    assert "zebra" not in run.record.vocabulary


def test_missing_media_stops_the_run_or_is_skipped_and_counted(settings, tmp_path, capsys):
    overrides = [*write_pictures(tmp_path), f"run_dir={tmp_path / 'run'}"]
    (tmp_path / "media" / "test3.gif").unlink()
    command = ["train", "--config", NAME, *settings(NAME, *overrides)]
    assert main(command) == 2
    assert "test3" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
    assert main([*command, "data.skip_bad=true"]) == 0
    assert "Scored 4 of 5 items" in capsys.readouterr().out
    assert [item["id"] for item in read(tmp_path / "run" / "skipped.json")] == ["test3"]


def test_the_best_checkpoint_is_kept_and_patience_ends_a_stage(train_toy, tmp_path, monkeypatch):
    scores, seen = iter([0.1, 0.5, 0.2, 0.3, 0.4, 0.9]), []

    def judge(weights):
        seen.append({name: np.array(value) for name, value in weights.items()})
        return {"cider": next(scores)}

    monkeypatch.setattr(loop, "caption_judge", lambda *_: judge)
    more = ["train.steps=null", "train.epochs=30", "train.validations=6", "train.patience=3"]
    run, _ = train_toy(NAME, tmp_path, *more, "train.test=false")
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["20", "40", "50"]
    np.testing.assert_equal(run.best_weights(), (seen[1], None))


def test_a_non_finite_loss_keeps_the_last_good_checkpoint(train_toy, tmp_path, monkeypatch):
    step, calls = loop.Step.__call__, iter(range(100))

    def poisoned(self, state, *rest):
        if next(calls) == 14:
            state.weights["table"] *= np.nan
        return step(self, state, *rest)

    monkeypatch.setattr(loop.Step, "__call__", poisoned)
    with pytest.raises(UserError, match="not finite by step 20"):
        train_toy(NAME, tmp_path, "train.checkpoint_every=3")
    assert checkpoints.latest_progress(tmp_path / "checkpoints").step == 10
    assert all(np.isfinite(value).all() for value in Run.open(tmp_path).best_weights()[0].values())
    assert evaluate(Run.open(tmp_path)).folder.name == "test-checkpoint=10"


def test_streamed_features_train_as_resident_ones_do(train_toy, finished, tmp_path, monkeypatch):
    monkeypatch.setattr(loop.Devices, "room_for_features", lambda self: 0)
    train_toy(NAME, tmp_path, "train.test=false")
    losses = [[line["loss"] for line in read_log(folder)] for folder in (tmp_path, finished.folder)]
    np.testing.assert_allclose(*losses, rtol=1e-5)


def test_four_devices_give_one_devices_losses_and_captions(settings, finished, tmp_path):
    command = [sys.executable, "-m", "jaxcap.train", "--config", NAME, f"run_dir={tmp_path}"]
    four = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    done = subprocess.run(command + settings(NAME), env=four, capture_output=True, text=True)
    assert "on 4 x cpu" in done.stderr, done.stderr
    folders = tmp_path, finished.folder
    np.testing.assert_allclose(
        *([line["loss"] for line in read_log(f)] for f in folders), rtol=1e-5
    )
    assert len({(f / "test" / "predictions.json").read_text() for f in folders}) == 1


def test_evaluation_repeats_the_result_and_other_settings_get_other_folders(copy, tmp_path):
    before = (copy.folder / "test" / "scores.json").read_text()
    assert main(["evaluate", "--run", str(copy.folder)]) == 0
    assert main(["evaluate", "--run", str(copy.folder), "decode.beam_size=1"]) == 0
    assert (copy.folder / "test" / "scores.json").read_text() == before
    assert read(copy.folder / "test-beam_size=1" / "scores.json")["decode"]["beam_size"] == 1
    assert evaluate(copy, "val").folder.name == "validation"
    other = edited_data(tmp_path / "data", lambda data: data["sentences"].pop())
    assert evaluate(copy, "test", other).folder.name.startswith("test-data=")
    with pytest.raises(UserError, match=r"model\.width cannot change"):
        evaluate(copy, "test", ["model.width=4"])


def test_outside_features_need_no_media(train_toy, finished, tmp_path):
    rng = np.random.default_rng(0)
    names = [f"{split}{n}" for split in ("train", "validate", "test") for n in range(8)]
    np.savez(tmp_path / "f.npz", **{name: rng.normal(size=(5, 9)) for name in names})
    outside = [f"data.features={tmp_path / 'f.npz'}", "data.media=null"]
    run, evaluation = train_toy(NAME, tmp_path / "run", *outside)
    assert (run.record.shapes, len(evaluation.captions)) == ({"appearance": (9,)}, 5)
    with pytest.raises(UserError, match="would not be made as they were"):
        evaluate(finished, "test", outside)


def test_a_run_starts_from_another_word_by_word(train_toy, finished, tmp_path, monkeypatch):
    def edit(data):
        data["sentences"] += [{"video_id": "train0", "caption": "zebra " * 5}] * 4

    started = []
    monkeypatch.setattr(
        "jaxcap.training.job.initial_weights",
        lambda *arguments: started.append(initial_weights(*arguments)) or started[0],
    )
    more = [*edited_data(tmp_path, edit), f"train.init_from={finished.folder}", "train.test=false"]
    run, _ = train_toy(NAME, tmp_path / "run", *more)
    (new,), old = started, finished.best_weights()[0]
    here, there = (r.record.vocabulary.index("circle") for r in (run, finished))
    assert here != there
    np.testing.assert_array_equal(new["table"][here], old["table"][there])
    np.testing.assert_array_equal(new["output/kernel"][:, here], old["output/kernel"][:, there])
    np.testing.assert_array_equal(new["frames/kernel"], old["frames/kernel"])


def test_word_vectors_start_the_table(train_toy, tmp_path):
    (tmp_path / "glove.txt").write_text("circle" + " 7" * 16)
    vectors = f"text.word_vectors={tmp_path / 'glove.txt'}"
    run, _ = train_toy(NAME, tmp_path / "run", vectors, "train.test=false")
    row = run.best_weights()[0]["table"][run.record.vocabulary.index("circle")]
    np.testing.assert_allclose(row, 7, atol=0.1)


def test_the_transfer_step_leaves_a_backbone_that_gives_other_features(train_toy, tmp_path):
    train_toy("flickr8k/cnn_lstm", tmp_path, "train.test=false")
    picture = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    original, tuned = (
        next(Extractor(Extraction("tiny", weights, size=16)).run([picture]))
        for weights in ("random", str(tmp_path / "backbone.safetensors"))
    )
    assert 0 < np.abs(tuned - original).max() < 0.5 * np.abs(original).max()


def test_the_documented_own_model_trains(train_toy, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")
    (tmp_path / "my_project").mkdir()
    (tmp_path / "my_project" / "plain_lstm.py").write_text(
        page.split("```python")[1].split("```")[0]
    )
    monkeypatch.syspath_prepend(tmp_path)
    more = ["model.name=my_project.plain_lstm", "model.width=16", "train.test=false"]
    train_toy(NAME, tmp_path / "run", *more)
    first, second = (line["loss"] for line in read_log(tmp_path / "run"))
    assert second < first


def test_self_critical_training_that_does_not_help_is_not_kept(
    train_toy, finished, tmp_path, monkeypatch
):
    scores = iter([0.5, 0.4, 0.3, 0.2])
    monkeypatch.setattr(
        "jaxcap.training.loop.caption_judge", lambda *_: lambda _: {"cider": next(scores)}
    )
    more = "train.self_critical.epochs=1", "train.checkpoint_every=10", "train.test=false"
    run, _ = train_toy("quickstart", tmp_path, *more)
    assert read_log(tmp_path)[-1]["stage"] == "self_critical"
    np.testing.assert_equal(run.best_weights(), finished.best_weights())
