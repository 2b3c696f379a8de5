"""The page in Chromium, on content built by hand."""

import io

import numpy as np
import pytest
from PIL import Image

from jaxcap.reporting.content import (
    Attention,
    Caption,
    Curve,
    Entry,
    Picture,
    Report,
    RunSummary,
    Scores,
)

# How clear the veil is at some points of the first picture, given as shares of its size.
CLEARNESS = """(canvas, places) => places.map(([x, y]) => 255 - canvas.getContext("2d")
    .getImageData(x * canvas.width, y * canvas.height, 1, 1).data[3])"""


def picture(frames=1, width=80, height=40):
    file = io.BytesIO()
    Image.new("RGB", (frames * width, height), "teal").save(file, "WEBP")
    return Picture(file.getvalue(), frames, width, height)


def summary(name, cider=0.5, curves=(), notes=()):
    scores = Scores({"CIDEr": cider}, {"CIDEr": (cider - 0.1, cider + 0.1)}, 3, 3, name, [*notes])
    return RunSummary(name, name, scores, [*curves], {c.stage: "validation_cider" for c in curves})


def one_hot(*places, size):
    return (255 * np.eye(size, dtype=np.uint8)[[*places]]).tobytes()


def single(caption, shown):
    return Report("test", 1, [summary("run")], [Entry("x", "", shown, ["ref"], [caption])])


def names(page):
    return page.locator("article h3 > :first-child").all_text_contents()


def test_text_stays_text(show):
    text = "</script><!--<script><img src=x onerror=alert(1)>\"'&amp;$style\\\u2028\u2029\0\r 猫😀"
    raw, shown = text + b"\xff".decode(errors="surrogateescape"), text + r"\udcff"
    caption = Caption([raw], 1, [Attention(raw, "tokens", "squash", 1, b"\1\2")], [(raw, 0.5)])
    run = summary(raw, curves=[Curve(raw, "loss", [1], [1.0])], notes=[raw])
    page = show(Report("test", 1, [run], [Entry(raw, raw + "!", picture(), [raw], [caption])]))
    page.locator(".word").focus()
    everywhere = ["#scores .name", "#notes li", "figcaption b", "h3", ".text", ".tag"]
    for selector in [*everywhere, ".references li", ".bar-row span", "#judge"]:
        assert shown in page.locator(selector).text_content(), selector
    assert (page.locator("img").count(), page.locator("script").count()) == (1, 2)


def test_scores_and_curves_are_shown_by_run_and_stage(show):
    def curves(stage):
        figures = ["loss", "captions_per_second", "validation_cider"]
        return [Curve(stage, figure, [10, 20], [0.5, 0.5]) for figure in figures]

    runs = [summary("a", 0.5, curves("tagger") + curves("captioner"))]
    page = show(Report("test", 3, [*runs, summary("b", 0.75, curves("captioner"))], []))
    assert page.locator("td.best").inner_text() == "75.0\n65.0 \N{EN DASH} 85.0"
    charts = page.locator("#charts figure").all()
    assert {
        c.locator("figcaption").inner_text(): c.locator("polyline").count() for c in charts
    } == {
        **{"tagger loss": 1, "tagger validation CIDEr": 1},
        **{"captioner loss": 2, "captioner validation CIDEr": 2},
    }
    assert page.locator("#more-charts figure").count() == 2


def test_items_are_sorted_and_searched(show):
    rows = {
        "v10": ("a dog runs", 0.1, 0.9),
        "v9": ("a cat", 0.3, 0.3),
        "v2": ("runs a dog", 2, 1.9),
    }
    entries = [
        Entry(
            name, f"{name}.mp4", None, [f"Référence {name}"], [Caption([text], s) for s in scores]
        )
        for name, (text, *scores) in rows.items()
    ]
    page = show(Report("test", 3, [summary("a"), summary("b")], entries))
    assert names(page) == ["v9", "v10", "v2"]
    page.select_option("#judge", label="a")
    assert names(page) == ["v10", "v9", "v2"]
    for order, expected in {"best": "v2 v9 v10", "gap": "v10 v2 v9", "id": "v2 v9 v10"}.items():
        page.select_option("#order", order)
        assert names(page) == expected.split()
    queries = {"DOG runs": "v2 v10", '"dog runs"': "v10", "RÉFÉRENCE v9.mp4": "v9", "(.*": ""}
    for query, expected in queries.items():
        page.fill("#search", query)
        assert names(page) == expected.split()
    assert page.inner_text("#count") == "0 of 3 items"


def test_a_long_list_is_built_as_it_is_scrolled(show):
    entries = [Entry(str(n), "", None, ["ref"], [Caption(["text"], n)]) for n in range(1000)]
    page = show(Report("test", 5000, [summary("run")], entries))
    assert "A sample of 1,000 items" in page.inner_text("#hint")
    built = len(names(page))
    assert built < 100
    page.locator("article").last.scroll_into_view_if_needed()
    page.locator("article").nth(built).wait_for()
    page.fill("#search", "999")
    assert names(page) == ["999"]


@pytest.mark.parametrize("fit, left", [("crop", 0.27), ("squash", 0.02)])
def test_pointing_at_a_word_clears_its_region(show, fit, left):
    attention = Attention("grid", "frames", fit, 2, one_hot(0, 3, size=4))
    page = show(single(Caption(["top", " bottom"], 1, [attention]), picture()))
    canvas, corners = page.locator("canvas"), [(left, 0.05), (1 - left, 0.95), (0.1, 0.05)]
    assert not canvas.is_visible()
    page.get_by_text("top", exact=True).hover()
    first, last, margin = canvas.evaluate(CLEARNESS, corners)
    assert first > 240 and last < 60 and (margin < 60) == (fit == "crop")
    page.get_by_text("bottom", exact=True).hover()
    first, last, _ = canvas.evaluate(CLEARNESS, corners)
    assert first < 60 and last > 240
    page.hover("h1")
    assert not canvas.is_visible()


def test_the_keyboard_shows_each_words_frames_and_tag(show):
    attention = Attention("appearance", "frames", "crop", 1, one_hot(2, 0, size=3))
    caption = Caption(["a", " dog"], 1, [attention], [("cat", 0.9), ("dog", 0.5)])
    page = show(single(caption, picture(frames=3)))
    page.focus("#order")
    for key, word, lit in [("Tab", "a", 2), ("ArrowRight", "dog", 0)]:
        page.keyboard.press(key)
        assert page.inner_text(".word.lit") == word
        frames = page.locator("canvas").evaluate(CLEARNESS, [(x, 0.5) for x in (0.02, 0.5, 0.98)])
        bars = [bar.bounding_box()["height"] for bar in page.locator(".bar-row i").all()]
        assert np.argmax(frames) == np.argmax(bars) == lit
    assert page.inner_text(".tag.lit") == "dog0.50"
