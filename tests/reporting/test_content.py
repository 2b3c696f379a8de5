import io
import json

import pytest
from PIL import Image

from jaxcap.clip import Clip
from jaxcap.metrics.tokenizer import tokenize
from jaxcap.reporting.assembly import pieces, short_names, spread
from jaxcap.reporting.curves import MOST_POINTS, read_curves
from jaxcap.reporting.pictures import IMAGE_SIZE, make_pictures


def test_a_sample_spans_the_ranks_from_worst_to_best():
    scores = {str(n): -n for n in range(101)}
    assert spread(scores, 3) == ["0", "50", "100"]
    assert spread(scores, 500) == list(scores)
    assert (len(spread(scores, 100)), spread(scores, 0)) == (100, [])


def test_names_are_short_and_distinct():
    paths = ["/home/me/a", "/home/me/x/b", r"C:\me\y\b", "/one/z/c", "/two/z/c"]
    assert short_names(paths) == ["a", "x/b", "y/b", "z/c (4)", "z/c (5)"]


@pytest.mark.parametrize("expected", ["a| man|'s| dog| is|n't| (|big|)", "一|只|猫", "dog", ""])
def test_a_caption_is_cut_at_its_tokens(expected):
    caption = expected.replace("|", "")
    assert pieces(caption, tokenize(caption)) == expected.split("|")


def test_curves_are_thinned_and_survive_a_damaged_log(tmp_path):
    records = [{"stage": "one", "step": n, "loss": n} for n in range(1, 4 * MOST_POINTS + 1)]
    records += [{"stage": "two", "step": 10, "loss": float("nan"), "validation_cider": 0.5}, [3]]
    path = tmp_path / "metrics.jsonl"
    assert read_curves(path) == []
    path.write_text("".join(json.dumps(record) + "\n" for record in records) + '{"stage": "t')
    loss, cider = read_curves(path)
    assert (len(loss.steps), loss.steps[:2], loss.values[:2]) == (MOST_POINTS, [4, 8], [2.5, 6.5])
    assert (cider.stage, cider.figure, cider.values) == ("two", "validation_cider", [0.5])


def test_pictures_are_small_and_hold_no_metadata(tmp_path):
    exif = Image.Exif()
    exif[0x010E] = "a private description"
    Image.new("RGB", (1200, 600)).save(tmp_path / "wide.jpg", exif=exif)
    wide, missing = make_pictures([Clip(tmp_path / "wide.jpg"), Clip(tmp_path / "missing.jpg")])
    assert Image.open(io.BytesIO(wide.webp)).size == (IMAGE_SIZE, IMAGE_SIZE // 2)
    assert b"private" not in wide.webp and missing is None
