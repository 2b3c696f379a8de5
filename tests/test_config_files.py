import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from jaxcap.config_files import as_tree, flatten, load_config
from jaxcap.errors import UserError
from tests.toys import CONFIGS


def test_a_value_takes_the_type_of_its_setting():
    overrides = ["train.optimizer.learning_rate=1e-4", "run_dir=007", "train.test=false"]
    overrides += ["data.media=a, b=c", "data.captions=[x.json, 1.csv]", "train.steps=null"]
    config = load_config("msvd/dfs_cm", overrides)
    assert (config.train.optimizer.learning_rate, config.train.optimizer.name) == (1e-4, "sgd")
    assert (config.run_dir, config.train.test, config.train.steps) == ("007", False, None)
    assert (config.data.media, config.data.captions) == (("a, b=c",), ("x.json", "1.csv"))


def test_changing_one_setting_of_a_group_keeps_the_groups_other_defaults():
    optimizer = load_config("msvd/mrnet", ["model.tagger.optimizer.clip_norm=1"])
    assert optimizer.model["tagger"]["optimizer"]["learning_rate"] == 2e-4


def test_null_removes_a_stream_and_a_bare_feature_path_goes_to_the_only_one():
    config = load_config("msvd/mrnet", ["streams.motion=null", "data.features=f.npz"])
    assert (list(config.streams), config.data.features) == (["appearance"], {"appearance": "f.npz"})


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "no setting train.epoch. Did you mean train.epochs?"),
        ("trian.epochs=3", "no setting trian.epochs. Did you mean train.epochs?"),
        ("beam_size=3", "Did you mean decode.beam_size?"),
        ("model.widht=3", "Did you mean model.width?"),
        ("streams.appearance.polling=max", "Did you mean streams.appearance.pooling?"),
        ("streams.appearance.pooling=maximum", "Choose from"),
        ("train.epochs=many", "train.epochs cannot be 'many'"),
        ("train.epochs=2.5", "train.epochs cannot be '2.5'"),
        ("model.dropout=1", "model.dropout cannot be '1'"),
        ("train=3", "train is a group of settings"),
        ("model.name=s2tv", "no model 's2tv'"),
        ("model.name=no.such.module", "cannot import"),
        ("data.features.motion=x", "data.features names motion"),
        ("epochs", "not `key=value`"),
    ],
)
def test_a_mistake_is_named(override, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_config("quickstart", [override])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"base: quickstart\nseed: 1\nseed: 2\n", "seed is set twice"),
        (b"base: own.yaml\n", "its own base"),
        (b"base: absent\n", "no config 'absent'"),
        (b"train: [\n", "line 2"),
        (b"run_dir: caf\xe9\n", "UTF-8"),
        (b"", "key: value"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "own.yaml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "own.yaml")


def test_a_file_saved_on_windows_builds_on_a_shipped_config(tmp_path):
    (tmp_path / "own.yaml").write_bytes(b"\xef\xbb\xbfbase: msvd/dfs_cm\r\ntrain:\r\nseed: 3\r\n")
    assert load_config(tmp_path / "own.yaml") == load_config("msvd/dfs_cm", ["seed=3"])


@pytest.mark.parametrize("name", CONFIGS)
def test_resolved_settings_read_back_the_same(tmp_path, name):
    config = load_config(f"configs/{name}.yaml")
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(as_tree(config)))
    assert load_config(tmp_path / "config.yaml") == config


KEYS = sorted(flatten(as_tree(load_config("quickstart"))))
GROUPS = sorted({key.rpartition(".")[0] for key in KEYS} | {"streams", "data.features"})
VALUES = st.text("01.-e[]{}:,*&! an", max_size=6) | st.sampled_from(
    ["[[]]", "{a: [b]}", "{[a]: b}"]
)


@given(st.lists(st.tuples(st.sampled_from(KEYS + GROUPS), VALUES), min_size=1, max_size=2))
def test_any_override_gives_settings_or_a_users_error(pairs):
    try:
        config = load_config("quickstart", [f"{key}={value}" for key, value in pairs])
    except UserError as error:
        assert str(error)
    else:
        assert config.model["name"] == "s2vt"
