import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from msgspec.structs import replace

import jaxcap
from jaxcap import UserError, export
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.devices import Devices
from jaxcap.inference import exporting
from jaxcap.inference.artifact import serialize_search
from jaxcap.inference.card import model_card
from jaxcap.inference.search import Search
from jaxcap.inference.trained import Trained, load_trained
from jaxcap.preparation import check_data, prepare
from jaxcap.system import System
from jaxcap.weights import weights_of
from tests.toys import MODELS, toy_features, toy_system

ROOT = Path(jaxcap.__file__).parents[1]
# The manual's example, and then a report on it.
EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)[-1]
REPORT = """
import sys
assert not {"jaxcap", "flax"} & set(sys.modules)
shape = program.out_avals[0].shape
print(json.dumps([captions, scores[:, 0].tolist(), program.platforms, str(shape[0])]))
"""


def run_export(run, folder, *overrides):
    return export.main(["--run", str(run.folder), "--output", str(folder), *overrides])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def search_scores(run):
    """The best captions' scores on the test split, by way of the feature store."""
    config = run.config()
    part = prepare(config, check_data(config), ["test"]).part("test")
    search = Search(run.system(), config.decode, Devices())
    rows = np.arange(search.batch_size(len(part))) % len(part)
    return search.compiled(run.best_weights()[0], part.features(rows)).scores[: len(part), 0]


@pytest.mark.parametrize("name", MODELS)
def test_an_export_and_its_program_give_the_runs_captions(
    name, start_toy, predictions_of, tmp_path
):
    run = start_toy(name, tmp_path / "run")
    expected, expected_scores = predictions_of(run), search_scores(run)
    assert run_export(run, tmp_path / "first") == 0
    fingerprint = load_trained(run.folder).fingerprint()
    shutil.rmtree(run.folder)
    model = jaxcap.load((tmp_path / "first").rename(tmp_path / "model"))
    assert model.caption(list(expected)) == list(expected.values())
    assert model.trained.fingerprint() == fingerprint

    batch = model.batch(expected)
    arrays = {
        f"{s}.{k}": x for s in batch for k, x in zip(("values", "mask"), batch[s], strict=True)
    }
    np.savez(tmp_path / "batch.npz", **arrays)
    command = [sys.executable, "-c", EXAMPLE + REPORT]
    done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True)
    captions, scores, platforms, items = json.loads(done.stdout)
    assert captions == list(expected.values())
    # Untrained, many clips share a caption, but not a score.
    assert len(set(scores)) == len(expected)
    np.testing.assert_allclose(scores, expected_scores, rtol=1e-5)
    assert (platforms, items) == (["cpu", "cuda"], "items")


def test_a_resnet_inside_the_model_takes_any_batch_in_bfloat16():
    resnet = "streams.pixels={backbone: resnet18, size: 224, precision: bfloat16}"
    system, weights, _ = toy_system("cnn_lstm", resnet, "train.precision=bfloat16")
    system = System(system.config, system.vocabulary, {"pixels": (224, 224, 3)})
    program = jax.export.deserialize(bytearray(serialize_search(system, weights)))
    assert str(program.out_avals[1].shape) == f"(items, {system.config.decode.beam_size})"


def test_an_export_holds_no_paths_ids_or_captions(exported):
    files = contents(exported)
    program = jax.export.deserialize(bytearray(files["search.jaxexport"]))
    everything = b"".join(files.values()) + program.mlir_module().encode()
    for private in ("private-", str(ROOT), sys.prefix, ".py", "test0", "train0", "moves on"):
        assert private.encode() not in everything


def test_an_export_has_the_runs_scores_only_with_its_decoding(run, exported, tmp_path):
    cider = json.loads((run.folder / "test" / "scores.json").read_text())["cider"]
    assert json.loads((exported / "scores.json").read_text())["cider"] == cider
    assert f"{100 * cider:.1f}" in (exported / "README.md").read_text()
    assert run_export(run, tmp_path / "greedy", "decode.beam_size=1") == 0
    assert load_trained(tmp_path / "greedy").system.config.decode.beam_size == 1
    assert not (tmp_path / "greedy" / "scores.json").exists()


def test_an_export_is_as_readable_as_any_new_file(exported, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    assert exported.stat().st_mode == (tmp_path / "folder").stat().st_mode
    assert {p.stat().st_mode for p in exported.iterdir()} == {(tmp_path / "file").stat().st_mode}


def test_an_untouched_export_is_replaced_whole_or_not_at_all(run, exported, tmp_path, monkeypatch):
    folder = shutil.copytree(exported, tmp_path / "model")
    (folder / "README.md").unlink()
    before = contents(folder)

    def full_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(exporting, "model_card", full_disk)
        assert run_export(run, folder) == 2
    assert contents(folder) == before
    assert run_export(run, folder) == 0
    assert contents(folder).keys() == contents(exported).keys()
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: (folder / "README.md").write_text("Mine"), "edited: README.md"),
        (lambda folder: (folder / "notes").mkdir(), "edited: notes"),
        (lambda folder: (folder / "export.json").unlink(), "is not an export"),
        (lambda folder: edit_record(folder, run="other"), "another run"),
    ],
)
def test_export_overwrites_nothing_else(run, exported, tmp_path, capsys, change, message):
    folder = shutil.copytree(exported, tmp_path / "model")
    change(folder)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert run_export(run, folder) == 2
    assert message in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def edit_record(folder, **changes):
    path = folder / "export.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: edit_record(folder, format=2, config=None), "Upgrade jaxcap"),
        (lambda folder: edit_record(folder, backbones={"a": "../a.safetensors"}), "damaged"),
        (lambda folder: (folder / "weights.safetensors").write_text("cut"), "Copy the whole"),
        (lambda folder: next(folder.glob("tiny-*")).unlink(), "Copy the whole"),
    ],
)
def test_a_newer_or_damaged_export_is_refused(exported, tmp_path, change, message):
    change(shutil.copytree(exported, tmp_path / "model"))
    with pytest.raises(UserError, match=message):
        jaxcap.load(tmp_path / "model")


def test_a_run_needs_its_backbone_unchanged_and_its_export_does_not(run, exported, clips):
    weights = Path(run.config().streams["appearance"].weights)
    moved = shutil.copy(weights, "moved.safetensors")
    try:
        weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
        with pytest.raises(UserError, match="Restore the backbone's weights"):
            jaxcap.load(run.folder)
        assert run_export(run, "second") == 2
        for arguments in [exported], [run.folder, f"streams.appearance.weights={moved}"]:
            assert jaxcap.load(*arguments).caption(list(clips)) == list(clips.values())
    finally:
        shutil.copy(moved, weights)


def test_training_starts_from_an_export(run, exported, start_toy, tmp_path):
    second = start_toy("s2vt", tmp_path / "run", f"train.init_from={exported}", "train.test=false")
    first_weights, weights = run.best_weights()[0], second.best_weights()[0]
    assert weights.keys() == first_weights.keys()
    for name, value in weights.items():
        np.testing.assert_array_equal(value, first_weights[name])


def test_the_card_names_published_backbones_and_keeps_users_text_as_text():
    system, weights, _ = toy_system("mrnet")
    names = dict(zip(system.shapes, ["<img src=x>|[a](b)\n# c", "two", "three"], strict=False))
    streams = {
        names[name]: replace(stream, backbone="resnet50", weights=None)
        for name, stream in system.config.streams.items()
    }
    shapes = {names[name]: shape for name, shape in system.shapes.items()}
    system = System(replace(system.config, streams=streams), system.vocabulary, shapes)
    weights = {key: np.zeros(1) for key in system.skeleton.parameters}
    card = model_card(Trained(system, weights, dict.fromkeys(streams, "digest")), None)
    assert "microsoft/resnet-50 on Hugging Face" in card
    assert r"\<img src=x\>\|\[a\](b)\\n\# c" in card


def test_a_program_with_wide_layers_and_many_words_takes_any_number_of_items():
    toy, _, _ = toy_system("s2vt", "model.width=128")
    words = Vocabulary([*toy.vocabulary.words, *(f"w{n}" for n in range(900))])
    system = System(toy.config, words, toy.shapes)
    weights, features = weights_of(system.build(0)), toy_features(system)
    program = jax.export.deserialize(bytearray(serialize_search(system, weights)))
    _, scores = program.call(weights, {name: tuple(pair) for name, pair in features.items()})
    expected = Search(system, system.config.decode, Devices()).compiled(weights, features)
    np.testing.assert_allclose(scores, expected.scores, rtol=1e-4)
