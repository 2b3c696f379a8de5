import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcap.errors import UserError
from jaxcap.score import main, score
from jaxcap.score.inputs import read_predictions

FAST = ["bleu", "rouge_l", "cider"]
REFERENCES = {42: ["An owl sits on a branch.", "An owl rests."], "007": ["A tram at night."]}
PREDICTIONS = {42: "an owl sits", "007": "a tram"}
RESULTS = [{"image_id": key, "caption": text} for key, text in PREDICTIONS.items()]
ANNOTATIONS = [{"image_id": k, "caption": text} for k in REFERENCES for text in REFERENCES[k]]
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["image_id", "caption", "annotations", "7"]), inner)
    ),
)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command on p.json and r.json. Returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.json").write_text(json.dumps(RESULTS))
    (tmp_path / "r.json").write_text(json.dumps({"annotations": ANNOTATIONS}))

    def run(*more):
        files = ["--predictions", "p.json", "--references", "r.json"]
        return main([*files, "--metrics", *FAST, *more]), *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def expected():
    return score(PREDICTIONS, REFERENCES, metrics=FAST)


@pytest.mark.parametrize("name", ["coco", "msvd", "msrvtt"])
def test_published_predictions_get_the_toolkits_scores(real_data, name):
    pytest.importorskip("pycocoevalcap")
    folder = real_data / "scoring"
    result = score(folder / f"{name}_predictions.json", next(folder.glob(f"{name}_references.*")))
    toolkit = json.loads((folder / f"{name}_expected.json").read_text())
    assert result == pytest.approx(toolkit["corpus"], abs=1e-6)
    items = result.per_item()
    for key, wanted in toolkit["per_item"].items():
        assert {item: row[key] for item, row in items.items()} == pytest.approx(wanted, abs=1e-6)


def test_prints_a_table_times_100(command, expected):
    status, output, errors = command()
    assert (status, errors) == (0, "")
    rows = dict(line.split()[:2] for line in output.splitlines() if line)
    assert rows["CIDEr"] == f"{100 * expected['cider']:.1f}"
    assert "Scored 2 of 2 items" in output


def test_prints_json_and_writes_each_items_scores(command, expected, tmp_path):
    _, output, _ = command("--json", "--per-item", "out/items.json")
    assert json.loads(output) == expected.to_json()
    assert json.loads((tmp_path / "out/items.json").read_text()) == expected.per_item()


def test_compares_with_a_baseline(command, expected, tmp_path):
    (tmp_path / "b.json").write_text('{"42": "snow", "007": "snow"}')
    paired = json.loads(command("--baseline", "b.json", "--json")[1])["paired_test"]
    assert paired["rouge_l"]["difference"] == expected["rouge_l"]
    assert f"+{100 * expected['rouge_l']:.1f}" in command("--baseline", "b.json")[1]


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff[{"image_id": "42", "caption": "an owl sits"},\r\n'
        '{"image_id": "007", "caption": "a tram", "id": 1}]',
        '{"video_id": 42.0, "caption": "an owl sits"}\n{"video_id": "007", "caption": "a tram"}\n',
        '{"42": "an owl sits", "007": ["a tram"]}',
        '{"42": [{"caption": "an owl sits"}], "007": [{"caption": "a tram"}]}',
        json.dumps({"annotations": RESULTS}),
    ],
)
def test_reads_each_layout_of_predictions(text, expected, tmp_path):
    (tmp_path / "p.json").write_text(text, "utf-8")
    assert score(tmp_path / "p.json", REFERENCES, metrics=FAST) == expected


def test_takes_coco_lists_and_numpy_ids_from_memory(expected):
    assert score(RESULTS, ANNOTATIONS, metrics=FAST) == expected
    predictions = {np.int64(42): "an owl sits", "007": "a tram"}
    assert score(predictions, REFERENCES, metrics=FAST) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[{"image_id": 7, "caption": "a"}]', "No reference for the predicted ids 7."),
        (json.dumps([*RESULTS, {"image_id": "42", "caption": ""}]).encode(), "for the ids 42."),
        (b'{"42": "a", "42": "b"}', "p.json: more than one value for 42"),
        (b'{"42": ["a", "b"]}', "More than one prediction for the ids 42"),
        (b'[{"image_id": 42,\n "caption": }]', "p.json: broken JSON at line 2, column 13"),
        (b'[{"image_id": 42, "text": "a"}]', 'p.json: entry 1 has no "caption"'),
        (b'[{"image_id": 42, "caption": null}]', "(id 42): a caption must be text"),
        (b'[{"image_id": true, "caption": "a"}]', "must be text or a whole number"),
        (b'{"42": []}', "id 42 has no caption"),
        (b'{"42": "caf\xe9"}', "p.json: byte 11 is not UTF-8"),
        pytest.param(b"[" * 100_000, "p.json: unreadable JSON", id="nested"),
        (b"", "p.json: there are no predictions"),
    ],
)
def test_bad_predictions_get_one_message(command, tmp_path, content, message):
    (tmp_path / "p.json").write_bytes(content)
    status, output, errors = command()
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors


def test_never_overwrites_an_input(command, tmp_path):
    status, _, errors = command("--per-item", "./p.json")
    assert status == 2
    assert "would overwrite" in errors
    assert json.loads((tmp_path / "p.json").read_text()) == RESULTS


def test_unknown_reference_columns_are_cured_by_options(command, tmp_path):
    (tmp_path / "r.csv").write_text("thing,said\n42,an owl sits\n007,a tram\n")
    status, _, errors = command("--references", "r.csv")
    assert status == 2
    assert "--id-column and --caption-columns" in errors
    cure = ["--id-column", "thing", "--caption-columns", "said"]
    assert json.loads(command("--references", "r.csv", "--json", *cure)[1])["rouge_l"] == 1


def test_an_item_can_be_named_by_its_file(tmp_path):
    images = [{"id": 42, "file_name": "owl.jpg"}, {"id": "007", "file_name": "tram.jpg"}]
    path = tmp_path / "r.json"
    path.write_text(json.dumps({"images": images, "annotations": ANNOTATIONS}))
    assert score({"owl.jpg": "an owl rests"}, path, metrics=FAST).per_item()["42"]["rouge_l"] == 1
    with pytest.raises(UserError, match=r"owl\.jpg = 42"):
        score({"owl.jpg": "an owl", 42: "an owl"}, path, metrics=FAST)


@given(values)
def test_any_json_is_read_or_refused(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "any_predictions.json"
    path.write_text(json.dumps(value))
    try:
        pairs = read_predictions(path)
    except UserError as error:
        assert str(path) in str(error)
    else:
        assert {type(part) for pair in pairs for part in pair} == {str}


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["--help"], "numpy"),
        (["--predictions", "p.json", "--references", "r.json", "--metrics", "cider"], "jax"),
    ],
)
def test_runs_without_heavy_imports(command, arguments, absent):
    python = [sys.executable, "-X", "importtime", "-W", "error::RuntimeWarning"]
    done = subprocess.run(
        [*python, "-m", "jaxcap.score", *arguments], capture_output=True, text=True, check=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert absent not in imported
