import pytest

from jaxcap.config_files import load_config
from jaxcap.training.job import train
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
