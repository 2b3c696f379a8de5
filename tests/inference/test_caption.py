import csv
import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import jaxcap
from jaxcap import caption
from jaxcap.clip import Clip
from jaxcap.data.shapes import write_video
from jaxcap.inference.model import Model, load_model
from jaxcap.inference.trained import load_trained
from jaxcap.vision.media import decode, duration


class Outcome(NamedTuple):
    status: int
    lines: list[str]
    errors: str


@pytest.fixture(scope="module")
def models():
    return {}


@pytest.fixture
def command(exported, models, capsys, monkeypatch):
    def load(paths, overrides):  # tracing a model for each command would double the tests' time
        if (key := (*paths, *overrides)) not in models:
            models[key] = load_model(paths, overrides)
        return models[key]

    monkeypatch.setattr("jaxcap.inference.captioning.load_model", load)

    def run(*words, model=exported):
        capsys.readouterr()
        status = caption.main(["--model", str(model), *words])
        out, errors = capsys.readouterr()
        return Outcome(status, out.splitlines(), errors)

    return run


def captions_in(lines):
    return [(row["path"], row["caption"]) for row in map(json.loads, lines)]


def test_a_folder_gets_the_evaluated_captions_in_order(command, clips, run):
    Path("clips/notes.txt").write_text("not media")
    expected = [f"{path}\t{text}" for path, text in sorted(clips.items())]
    assert command("clips")[:2] == command("clips", model=run.folder)[:2] == (0, expected)


def test_broken_files_are_named_and_the_others_captioned(command, clips):
    Path("clips/broken\n.mp4").write_bytes(b"no video")
    Path("clips/photo.HEIC").write_bytes(b"no picture")
    status, lines, errors = command("--json", "missing.mp4", "clips")
    assert (status, captions_in(lines)) == (1, sorted(clips.items()))
    assert all(name in errors for name in ("missing.mp4", r"broken\n.mp4", "photo.HEIC"))


def test_any_file_name_works_and_takes_one_line(command, clips):
    source, expected = next(iter(clips.items()))
    names = ["-dash.gif", "a\nb\tc\u2028.gif", "decode.beam_size=1", os.fsdecode(b"\xe9.gif"), "=é"]
    for name in [*names, "--json"]:
        shutil.copy(source, name)
    _, lines, _ = command("--json", *names, "--output", "out.csv", "--", "--json")
    assert captions_in(lines) == [(name, expected) for name in [*names, "--json"]]
    assert [line.split("\t")[1:] for line in command(*names).lines] == [[expected]] * len(names)
    rows = list(csv.reader(Path("out.csv").read_text("utf-8").splitlines()))
    assert [row[0] for row in rows] == [
        *("path", "./-dash.gif", r"a\nb\tc\u2028.gif", "decode.beam_size=1", r"\udce9.gif"),
        *("./=é", "./--json"),
    ]
    assert command(*names, "--output", "out.csv")[:2] == (0, [])


def test_the_same_command_does_only_what_is_left(command, clips, run):
    first, second, *_, last = sorted(clips)
    words, output = ("--json", "--output", "out.jsonl", "clips"), Path("out.jsonl")
    Path(second).rename("aside")
    Path(second).write_bytes(b"still copying")
    assert command(*words).status == 1

    Path("aside").replace(second)
    shutil.copy(last, first)
    status, lines, _ = command(*words)
    assert (status, captions_in(lines)) == (0, [(first, clips[last]), (second, clips[second])])
    expected = sorted((clips | {first: clips[last]}).items())
    assert sorted(captions_in(output.read_text().splitlines())) == expected
    assert command(*words)[:2] == command(*words, model=run.folder)[:2] == (0, [])

    assert len(command(*words, "decode.max_length=1").lines) == len(clips)
    words_in_rows = [len(text.split()) for _, text in captions_in(output.read_text().splitlines())]
    assert words_in_rows == [1] * len(clips)


def test_other_weights_redo_the_captions(command, clips, exported, models):
    trained = load_trained(exported)
    weights = trained.weights | {"table": -trained.weights["table"]}
    models[Path("other"),] = Model(dataclasses.replace(trained, weights=weights))
    command("--output", "out.jsonl", "clips")
    lines = command("--json", "--output", "out.jsonl", "clips", model="other").lines
    assert len(lines) == len(clips)
    assert Path("out.jsonl").read_text().splitlines() == lines


@pytest.fixture
def video(clips):
    """The clips end to end, and the length of each in seconds."""
    frames = [np.stack(list(decode(Clip(Path(path))))) for path in clips]
    write_video(Path("long.mp4"), np.concatenate(frames))
    return duration(Path("long.mp4")) / len(clips)


def test_windows_are_captioned_as_segments(command, video, exported):
    status, lines, _ = command("--json", "long.mp4", "--window", str(video), "--output", "a.srt")
    rows = [json.loads(line) for line in lines]
    assert status == 0
    assert [row["end"] for row in rows] == pytest.approx(video * np.arange(1, 6), abs=1e-3)
    segments = [Clip("long.mp4", row["start"], row["end"]) for row in rows]
    expected = jaxcap.load(exported).caption(segments)
    assert len(set(expected)) > 1
    cues = [cue.split("\n") for cue in Path("a.srt").read_text().strip().split("\n\n")]
    assert [(int(number), text) for number, _, text in cues] == list(enumerate(expected, 1))


def test_subtitles_have_a_default_window(command, video):
    assert command("long.mp4", "--output", "a.vtt").status == 0
    assert Path("a.vtt").read_text().startswith("WEBVTT\n\n00:00:00.000 --> 00:00:0")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.mp4"], "missing.mp4"),
        (["decode.beam_size=2"], "name a video"),
        (["clips", "--output", "out.txt"], ".jsonl, .csv"),
        (["clips", "--output", "out.vtt"], "one video's subtitles"),
        (["clips", "--window", "nan"], "at least 0.1"),
        (["clips", "decode.beam=2"], "decode.beam_size"),
        (["clips", "--model", "clips"], "neither a run folder nor an export"),
    ],
)
def test_mistakes_exit_with_2(command, clips, words, message):
    status, lines, errors = command(*words)
    assert (status, lines) == (2, [])
    assert message in errors
    assert [path.name for path in Path().iterdir()] == ["clips"]


def test_the_cache_folder_need_not_be_writable(exported, clips):
    path, expected = next(iter(clips.items()))
    words = [
        "--model",
        exported,
        path,
        f"cache_dir={path}/cache",
    ]  # below a file, so root fails too
    done = subprocess.run([sys.executable, "-m", "jaxcap.caption", *words], capture_output=True)
    assert (done.returncode, done.stdout.decode()) == (0, f"{path}\t{expected}\n")


def test_help_imports_nothing_heavy():
    script = "import sys, jaxcap.caption, jaxcap.export; print({'jax', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
