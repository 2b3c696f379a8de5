import json
import re
import shutil
from pathlib import Path

import pytest

from jaxcap.config_files import load_config
from jaxcap.report import main
from jaxcap.reporting import outcome
from jaxcap.training.job import train
from tests.toys import shrunk, write_pictures

SAMPLES = Path(__file__).parents[1] / "format_1"


@pytest.fixture(autouse=True)
def leave_the_allocator_alone(monkeypatch):
    monkeypatch.setattr("jaxcap.devices.reuse_memory", lambda: None)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run that attends to a 2 x 2 grid on each of two frames. METEOR is left out, for speed."""
    folder, name = tmp_path_factory.mktemp("report"), "flickr8k/global_local_gru"
    grid = ["streams.grid.output=grid", "streams.grid.frames=2", "streams.grid.length=8"]
    more = ["train.steps=10", "data.language=de", f"run_dir={folder / 'gru'}"]
    train(load_config(name, [*shrunk(name), *write_pictures(folder / "data"), *grid, *more]))
    return folder / "gru"


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


@pytest.fixture
def evaluations(monkeypatch):
    """The names of the runs that the report had to evaluate."""
    names, evaluate = [], outcome.evaluate

    def counted(run, *arguments):
        names.append(run.folder.name)
        return evaluate(run, *arguments)

    monkeypatch.setattr(outcome, "evaluate", counted)
    return names


@pytest.fixture
def report(tmp_path):
    """Runs the command, and returns the page's content."""

    def run(*words):
        output = tmp_path / "report.html"
        assert main(["--output", str(output), "--run", *map(str, words)]) == 0
        page = output.read_text()
        assert str(tmp_path.parent) not in page and str(Path.cwd()) + "/" not in page
        return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])

    return run


def test_a_trained_run_is_shown_with_its_stored_results(trained, report, evaluations, show):
    content = report(trained)
    stored = json.loads((trained / "test/predictions.json").read_text())
    cider = json.loads((trained / "test/scores.json").read_text())["cider"]
    assert not evaluations
    assert content["runs"][0]["scores"]["values"]["CIDEr"] == cider
    own = [entry["captions"][0]["score"] for entry in content["entries"]]
    assert sum(own) / 5 == pytest.approx(cider, abs=1e-3)
    page = show()
    page.select_option("#order", "id")
    assert page.locator(".text").all_text_contents() == [row["caption"] for row in stored]
    page.locator(".word").first.hover()
    assert page.locator("canvas").first.is_visible()
    assert page.locator(".bar-row i").count() == content["entries"][0]["picture"]["frames"] > 1


def test_edited_predictions_are_made_again_from_moved_data(
    trained, copy, report, evaluations, tmp_path
):
    path = copy / "test/predictions.json"
    path.write_text(json.dumps([r | {"caption": "a red"} for r in json.loads(path.read_text())]))
    moved = shutil.copytree(trained.parent / "data", tmp_path / "moved")
    data = f"data.captions={moved / 'captions.json'}", f"data.media={moved / 'media'}"
    content = report(trained, copy, *data, "--max-items", 2)
    assert evaluations == ["copy"]
    assert (content["items_total"], len(content["entries"])) == (5, 2)
    assert all(entry["captions"][0] == entry["captions"][1] for entry in content["entries"])


def test_a_run_on_outside_features_is_evaluated_and_has_no_pictures(report, evaluations, tmp_path):
    run = shutil.copytree(SAMPLES / "run", tmp_path / "outside")
    data = [f"data.captions={SAMPLES / 'captions.csv'}", "data.language=de"]
    data += [f"data.features.appearance={SAMPLES / 'features.npz'}"]
    content = report(run, *data, "--split", "val")
    assert evaluations == ["outside"] and content["split"] == "validation"
    assert {entry["picture"] for entry in content["entries"]} == {None}
    assert report(run, *data, "--split", "val") == content and evaluations == ["outside"]


def test_runs_on_different_data_are_refused(trained, copy, tmp_path, capsys):
    record = json.loads((copy / "run.json").read_text())
    captions = Path(record["config"]["data"]["captions"][0]).read_text()
    (tmp_path / "other.json").write_text(captions.replace("moves on", "stops"))
    record["config"]["data"]["captions"] = [str(tmp_path / "other.json")]
    (copy / "run.json").write_text(json.dumps(record))
    assert main(["--run", str(trained), str(copy), "--output", str(tmp_path / "r.html")]) == 2
    assert "different references in the test split: test0" in capsys.readouterr().err
    assert not list(tmp_path.glob("*r.html*"))


@pytest.mark.parametrize(
    "words, message",
    [
        (["--output", "notes.html"], "notes.html exists and is not a jaxcap report"),
        (["--output", "."], "is not a file"),
        (["--split", "tset"], "'tset' is not a split"),
        (["--max-items", "-1"], "cannot be negative"),
        (["model.width=3"], "model.width cannot change after training"),
        (["--run", "nowhere"], "nowhere is not a run folder"),
    ],
)
def test_a_mistake_is_named(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("notes.html").write_text("<!doctype html>\nmine")
    assert main(["--output", "r.html", "--run", str(SAMPLES / "run"), *words]) == 2
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["<!doctype html>\nmine"]
