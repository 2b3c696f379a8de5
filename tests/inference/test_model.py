import itertools
from pathlib import Path

import numpy as np
import pytest

import jaxcap
from jaxcap import UserError, caption, export
from jaxcap.clip import Clip
from jaxcap.features.passes import Pass
from jaxcap.inference.formats import Candidate
from jaxcap.inference.model import Model
from jaxcap.inference.search import Search
from jaxcap.inference.trained import Trained
from jaxcap.vision.media import decode
from tests.toys import toy_system


@pytest.fixture(scope="module")
def model(run):
    return jaxcap.load(run.folder)


def test_paths_arrays_and_features_give_the_evaluated_captions(model, clips):
    path, expected = next(iter(clips.items()))
    assert model.caption(path) == model.caption(Path(path)) == expected
    assert model.caption([]) == []
    frames = [np.stack(list(decode(Clip(Path(path)), 4))) for path in clips]
    inputs = [*clips, *frames, *map(model.features, clips), *clips]
    assert model.caption(inputs) == 4 * list(clips.values())


def test_unusable_media_raises_or_is_yielded_in_its_place(model, clips):
    inputs = ["missing.mp4", np.zeros((4, 4)), *clips]
    missing, array, *rest = model.stream(inputs)
    assert "missing.mp4" in str(missing)
    assert "RGB uint8" in str(array)
    assert rest == list(clips.values())
    with pytest.raises(UserError, match=r"missing\.mp4"):
        model.caption(inputs)


def test_an_endless_source_is_read_only_a_little_ahead(model, clips):
    path, expected = next(iter(clips.items()))
    read = itertools.count()
    results = model.stream(path for _ in read)
    assert next(results) == expected
    results.close()
    assert next(read) < 10_000  # a few of the backbone's batches


def test_batches_have_three_sizes_and_a_single_clip_the_smallest(run, monkeypatch):
    sizes = []

    def record(self, weights, batches, size):
        sizes.append(size)
        yield [[Candidate("", 0.0)]] * len(batches[0]["appearance"].mask)

    monkeypatch.setattr(Search, "rankings", record)
    model = jaxcap.load(run.folder, "decode.batch_size=64")
    for count in range(1, 70):
        model.caption([{"appearance": np.zeros((1, *run.record.shapes["appearance"]))}] * count)
    assert len(set(sizes)) == 3
    assert sizes[0] == min(sizes) < 8


def test_streams_share_an_extraction(monkeypatch):
    runs, original = [], Pass.run
    monkeypatch.setattr(Pass, "run", lambda *args: runs.append(1) or original(*args))
    system, weights, _ = toy_system("eolm_an", "streams.objects.frames=2")
    model = Model(Trained(system, weights, dict.fromkeys(system.shapes, "digest")))
    rows = model.features(np.zeros((6, 16, 16, 3), np.uint8))
    assert {name: len(x) for name, x in rows.items()} == {
        "objects": 2,
        "appearance": 4,
        "motion": 4,
    }
    assert len(runs) == 2


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({}, "reads the streams appearance"),
        ({"appearance": np.zeros((3, 7))}, r"Pass float16 \[rows, \d+\]"),
        ({"appearance": "clip.mp4"}, "Pass float16"),
    ],
)
def test_wrong_features_are_refused(model, features, message):
    with pytest.raises(UserError, match=message):
        model.caption(features)


def test_only_decoding_can_be_overridden(exported):
    with pytest.raises(UserError, match=r"model\.width cannot be set"):
        jaxcap.load(exported, "model.width=8")


def test_a_model_of_outside_features_takes_arrays_and_refuses_media(
    start_toy, pictures, predictions_of, tmp_path, capsys
):
    rng, media = np.random.default_rng(0), pictures[0] / "media"
    rows = {path.stem: rng.normal(size=(7, 12)) for path in sorted(media.iterdir())}
    np.savez(tmp_path / "private-features.npz", **rows)
    run = start_toy("s2vt", tmp_path / "run", f"data.features={tmp_path / 'private-features.npz'}")
    folder, expected = tmp_path / "model", predictions_of(run)
    assert export.main(["--run", str(run.folder), "--output", str(folder)]) == 0
    assert not any(b"private-" in path.read_bytes() for path in folder.iterdir())
    model = jaxcap.load(folder)
    assert model.caption({"appearance": rows[p.stem]} for p in expected) == list(expected.values())
    with pytest.raises(UserError, match="NaN"):
        model.caption({"appearance": np.full(12, np.nan)})
    assert caption.main(["--model", str(folder), str(media)]) == 2
    assert "trained on outside features for appearance" in capsys.readouterr().err
