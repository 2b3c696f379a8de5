"""Real processes, on the loopback address."""

import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from jaxcap import cluster
from jaxcap.errors import UserError
from jaxcap.shard import Shard, choose_shard
from tests.toys import read_log
from tools import kill_runs

NAME = "quickstart"


@pytest.fixture
def launch(settings):
    started = []

    def pair(folder, *more, slurm=False):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        for number in range(2):
            command = [sys.executable, "-m", "jaxcap.train", "--config", NAME, f"run_dir={folder}"]
            command += ["--coordinator", address, *settings(NAME, *more)]
            environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
            if slurm:
                environment |= {f"SLURM_{name}": str(number) for name in ("PROCID", "LOCALID")}
                environment |= {f"SLURM_{name}": "2" for name in ("NTASKS", "STEP_NUM_TASKS")}
                environment |= {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "localhost"}
            else:
                command += ["--process", f"{number}/2"]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            started.append(subprocess.Popen(command, env=environment, **pipes))
        return started[-2:]

    yield pair
    for process in started:
        process.kill()


def ended(processes):
    outputs = [process.communicate(timeout=300)[0] for process in processes]
    return [process.returncode for process in processes], outputs


def await_log(folder, processes, size=0):
    path = folder / "metrics.jsonl"
    while not (path.exists() and path.stat().st_size > size):
        assert all(process.poll() is None for process in processes), ended(processes)
        time.sleep(0.05)


def losses(folder):
    return [line["loss"] for line in read_log(folder)]


def test_two_processes_of_two_devices_give_one_devices_losses_and_captions(
    launch, finished, tmp_path
):
    statuses, outputs = ended(launch(tmp_path, slurm=True))
    assert statuses == [0, 0], outputs
    assert "on 4 x cpu" in outputs[0]
    assert ["CIDEr" in output for output in outputs] == [True, False]
    np.testing.assert_allclose(losses(tmp_path), losses(finished.folder), rtol=1e-5)
    assert (
        len({(f / "test/predictions.json").read_text() for f in (tmp_path, finished.folder)}) == 1
    )


def test_a_signal_to_one_process_stops_all_and_a_death_ends_the_other(launch, tmp_path):
    endless = "train.steps=1000000", "train.checkpoint_every=1000000"
    await_log(tmp_path, processes := launch(tmp_path, *endless))
    processes[1].terminate()
    statuses, outputs = ended(processes)
    assert statuses == [128 + signal.SIGTERM] * 2, outputs
    saved = read_log(tmp_path)[-1]["step"]
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == [str(saved)]
    size = (tmp_path / "metrics.jsonl").stat().st_size
    await_log(tmp_path, processes := launch(tmp_path, *endless), size)
    processes[1].kill()
    statuses, outputs = ended(processes)
    assert f"Resuming after step {saved}" in outputs[0]
    assert statuses[0] not in (0, 128 + signal.SIGTERM)


def test_a_run_stopped_on_one_device_goes_on_in_two_processes(
    launch, stop_after_a_window, finished, tmp_path
):
    stop_after_a_window(tmp_path, signal.SIGTERM)
    statuses, outputs = ended(launch(tmp_path))
    assert statuses == [0, 0], outputs
    assert "Resuming after step 10" in outputs[0]
    np.testing.assert_allclose(losses(tmp_path), losses(finished.folder), rtol=1e-5)


def test_killed_runs_end_as_unbroken_ones(monkeypatch, capsys):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert kill_runs.main(["--kills", "3", "--systems", "mrnet"]) == 0
    assert "3 kills changed nothing" in capsys.readouterr().out


def test_shards_come_from_the_launcher_and_the_array(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")  # a batch script has these, outside srun
    monkeypatch.setenv("SLURM_PROCID", "0")
    assert choose_shard(None) == Shard(0, 1)
    for name, value in {"ID": 3, "MIN": 1, "MAX": 4, "COUNT": 4}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
    assert (choose_shard(None), choose_shard("array")) == (Shard(0, 1), Shard(2, 4))
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "1")
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    assert (choose_shard(None), choose_shard("array")) == (Shard(1, 2), Shard(5, 8))
    with pytest.raises(UserError, match="--coordinator HOST:PORT"):
        cluster.join(None, None)
    monkeypatch.setenv("SLURM_ARRAY_TASK_COUNT", "2")
    for text, message in {"array": "no gaps", "8/8": "start at 0"}.items():
        with pytest.raises(UserError, match=message):
            choose_shard(text)
