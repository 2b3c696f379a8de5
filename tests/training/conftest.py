import itertools
import signal

import pytest

from jaxcap.__main__ import main
from jaxcap.config_files import load_config
from jaxcap.training.job import train
from jaxcap.training.step import Step
from tests.toys import shrunk, write_pictures


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(scope="session")
def settings(pictures):
    """The overrides for a tiny run of a shipped config."""
    return lambda name, *more: [*shrunk(name), *pictures, "train.steps=20", *more]


@pytest.fixture(scope="session")
def train_toy(settings):
    def run(name, folder, *more):
        return train(load_config(name, settings(name, f"run_dir={folder}", *more)))

    return run


@pytest.fixture(scope="session")
def finished(train_toy, tmp_path_factory):
    return train_toy("quickstart", tmp_path_factory.mktemp("run"))[0]


@pytest.fixture
def stop_after_a_window(settings):
    """Trains as `finished` did, with a signal during the third step. Gives the exit status."""

    def run(folder, number, *more):
        step, calls = Step.__call__, itertools.count(1)

        def signalled(*arguments):
            if next(calls) == 3:
                signal.raise_signal(number)
            return step(*arguments)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Step, "__call__", signalled)
            overrides = settings("quickstart", f"run_dir={folder}", *more)
            return main(["train", "--config", "quickstart", *overrides])

    return run
