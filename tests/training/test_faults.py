"""Signals, full disks, damaged files and devices."""

import resource
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcap import devices
from jaxcap.__main__ import main
from jaxcap.checkpoints import latest_progress
from jaxcap.errors import UserError
from jaxcap.training import loop
from tests.toys import read_log

NAME = "quickstart"


def assert_same(run, other):
    np.testing.assert_equal(run.best_weights(), other.best_weights())
    first, second = ([line["loss"] for line in read_log(r.folder)] for r in (run, other))
    assert first == second


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_at_the_next_window(
    train_toy, stop_after_a_window, finished, tmp_path, number
):
    assert stop_after_a_window(tmp_path, number) == 128 + number
    assert latest_progress(tmp_path / "checkpoints").step == 10
    assert_same(train_toy(NAME, tmp_path, "train.test=false")[0], finished)


def test_an_average_is_what_is_kept_and_it_resumes_exactly(
    train_toy, stop_after_a_window, finished, tmp_path
):
    more = "train.averaging=0.9", "train.test=false"
    unbroken, _ = train_toy(NAME, tmp_path / "unbroken", *more)
    stop_after_a_window(tmp_path / "broken", signal.SIGTERM, *more)
    halfway = type(finished).open(tmp_path / "broken").best_weights()[0]["table"]
    assert_same(train_toy(NAME, tmp_path / "broken", *more)[0], unbroken)
    expected = halfway + (finished.best_weights()[0]["table"] - halfway) * 10 / 18
    np.testing.assert_allclose(unbroken.best_weights()[0]["table"], expected, atol=1e-6)


def test_a_full_disk_is_named_and_the_last_checkpoint_stays_good(
    train_toy, stop_after_a_window, finished, tmp_path
):
    stop_after_a_window(tmp_path, signal.SIGTERM)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    save = loop.Archive.save

    def save_with_no_room(self, *arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
        try:
            save(self, *arguments)
            self.weights(10, None)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop.Archive, "save", save_with_no_room)
        with pytest.raises(UserError, match=r"cannot write a checkpoint.*free some disk space"):
            train_toy(NAME, tmp_path)
    assert latest_progress(tmp_path / "checkpoints").step == 10
    assert_same(train_toy(NAME, tmp_path, "train.test=false")[0], finished)


@pytest.mark.parametrize("damage", ["flipped", "emptied", "no metadata"])
def test_a_damaged_newest_checkpoint_is_named_and_the_one_before_is_used(
    settings, finished, tmp_path, capsys, damage
):
    more = f"run_dir={tmp_path}", "train.checkpoint_every=10", "train.test=false"
    command, newest = (
        ["train", "--config", NAME, *settings(NAME, *more)],
        tmp_path / "checkpoints/20",
    )
    assert main(command) == 0
    largest = max((newest / "optimizers").rglob("*"), key=lambda p: p.is_file() * p.stat().st_size)
    data = np.fromfile(largest, np.uint8)
    data[len(data) // 2] ^= 1
    if damage == "no metadata":
        (newest / "_CHECKPOINT_METADATA").unlink()
    else:
        largest.write_bytes(data.tobytes() if damage == "flipped" else b"")
    assert main(command) == 0
    errors = capsys.readouterr().err
    assert f"{newest} is damaged" in errors
    assert "Resuming after step 10" in errors
    assert len(list((tmp_path / "damaged").iterdir())) == 1
    assert_same(type(finished).open(tmp_path), finished)


def test_running_out_of_memory_names_the_setting(train_toy, tmp_path, monkeypatch):
    def too_much(*_):
        return jax.jit(lambda x: jnp.zeros((2**23, 2**23)) + x)(1.0).block_until_ready()

    monkeypatch.setattr(loop.Step, "__call__", too_much)
    with pytest.raises(UserError, match=r"out of memory.*train\.accumulate"):
        train_toy(NAME, tmp_path)


def test_a_gpu_that_jax_cannot_use_is_an_error_unless_it_is_hidden(tmp_path, monkeypatch, capsys):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(devices, "GPU_FILES", tmp_path)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    assert main(["train", "--config", NAME]) == 2
    assert "GPU that JAX cannot use" in capsys.readouterr().err
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    devices.refuse_idle_gpu()


def test_download_only_fetches_each_backbone_and_needs_no_data(monkeypatch, capsys):
    asked = []
    monkeypatch.setattr("jaxcap.preparation.weights_file", asked.append)
    assert main(["train", "--config", "msrvtt900/eolm_an", "--download-only"]) == 0
    assert asked == ["facebook/detr-resnet-50", "microsoft/resnet-50"]
    assert "needs no network" in capsys.readouterr().out
