import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcap.errors import UserError
from jaxcap.metrics import scorer
from jaxcap.metrics.scorer import Scorer, paired_test

FAST = ("bleu", "rouge_l", "cider")
REFERENCES = {
    "owl": ["An owl sits on a branch.", "A brown owl rests in a tree."],
    "tram": ["A tram crosses the bridge at night.", "The tram is on a bridge."],
    "cook": ["A cook slices two onions.", "Someone is cutting an onion."],
}
PREDICTIONS = {"owl": "an owl sits in a tree", "tram": "a tram on the bridge", "cook": "a cook"}
sentences = st.lists(st.sampled_from("abcd"), max_size=9).map(" ".join)


def score(predictions=PREDICTIONS, references=REFERENCES, metrics=FAST):
    return Scorer(references, metrics).score(predictions)


def noisy(items, wrong, seed):
    """References of eight words, and predictions with a share of them wrong."""
    words = np.random.default_rng(0).integers(50, size=(items, 8))
    guesses = np.where(np.random.default_rng(seed).random(words.shape) < wrong, 99, words)
    texts = [[" ".join(f"w{word}" for word in row) for row in side] for side in (guesses, words)]
    references = {str(i): [text] for i, text in enumerate(texts[1])}
    return score({str(i): text for i, text in enumerate(texts[0])}, references)


def test_gives_the_scores_recorded_from_the_toolkit():
    expected = {
        "bleu_1": 0.7351414805,
        "bleu_2": 0.6150634906,
        "bleu_3": 0.4299133458,
        "bleu_4": 5.84637e-05,
        "rouge_l": 0.6147721011,
        "cider": 2.2458342016,
    }
    assert score() == pytest.approx(expected, abs=1e-9)


@given(st.lists(st.tuples(sentences, st.lists(sentences, min_size=1, max_size=4)), max_size=5))
def test_agrees_with_the_toolkit_on_any_sentences(items):
    bleu, rouge, cider = (
        pytest.importorskip(f"pycocoevalcap.{name}.{name}") for name in ("bleu", "rouge", "cider")
    )
    items = [("a b", ["a c"]), *items]
    references = {str(i): item[1] for i, item in enumerate(items)}
    predictions = {str(i): item[0] for i, item in enumerate(items)}
    sides = references, {key: [text] for key, text in predictions.items()}
    corpus, each = bleu.Bleu(4).compute_score(*sides, verbose=0)
    expected = {f"bleu_{n + 1}": (corpus[n], each[n]) for n in range(4)}
    expected["rouge_l"] = rouge.Rouge().compute_score(*sides)
    expected["cider"] = cider.Cider().compute_score(*sides)
    result = score(predictions, references)
    for key, (corpus, each) in expected.items():
        assert result[key] == pytest.approx(corpus, abs=1e-9)
        assert [row[key] for row in result.per_item().values()] == pytest.approx(list(each))


def test_some_predictions_are_scored_against_their_own_references_alone():
    some = {key: PREDICTIONS[key] for key in ("owl", "tram")}
    reused = Scorer(REFERENCES, FAST)
    whole, result = reused.score(PREDICTIONS), reused.score(some)
    assert result == score(some, {key: REFERENCES[key] for key in some})
    assert (result.to_json()["items_scored"], result.to_json()["items_total"]) == (2, 3)
    assert "2 of 3" in result.table()
    assert reused.score(PREDICTIONS) == whole


def test_an_empty_caption_is_scored_as_empty():
    result = score(PREDICTIONS | {"cook": ""})
    assert set(result.per_item()["cook"].values()) == {0.0}
    assert result["rouge_l"] < score()["rouge_l"]
    assert "scored as empty: cook" in result.notes[0]


def test_references_without_words_are_named():
    result = score({"a": "an owl", "b": "a tram"}, {"a": ["..."], "b": [""]})
    assert result["cider"] == 0
    assert result.notes == ("References with no words count as references: a, b.",)


@pytest.mark.parametrize("junk", ["\n", "\r", "\t", "\x00", "\x0c", "\u2028", " ||| ", "\ud800"])
def test_odd_characters_stay_within_their_item(junk):
    before = score(metrics=scorer.ALL).per_item()
    after = score(PREDICTIONS | {"cook": f"a{junk}cook"}, metrics=scorer.ALL).per_item()
    assert (after["owl"], after["tram"]) == (before["owl"], before["tram"])
    assert after["cook"]["rouge_l"] > 0


def test_decomposed_accents_do_not_match_and_are_named():
    result = score({"1": "cafe\u0301"}, {"1": ["caf\xe9"]}, ["rouge_l"])
    assert result["rouge_l"] == 0
    assert "Captions of 1 write accents as separate characters" in result.notes[0]


def test_a_single_item_says_why_cider_is_zero():
    result = score({"owl": "An owl sits on a branch"}, {"owl": REFERENCES["owl"]})
    assert result["cider"] == 0
    assert "CIDEr is always 0 for a single item" in result.table()


def test_chinese_is_scored_by_character_and_without_meteor():
    result = score({"1": "一只猫"}, {"1": ["一只狗。"]}, scorer.ALL)
    assert result["bleu_1"] == pytest.approx(2 / 3)
    assert "cjk-characters" in result.signature
    assert "meteor" not in result
    assert "for English" in result.notes[-1]


def test_without_the_toolkit_package_only_meteor_is_missing(monkeypatch):
    monkeypatch.setattr(scorer, "data_folder", lambda: None)
    result = score(metrics=scorer.ALL)
    assert result == score()
    assert "pip install pycocoevalcap" in result.notes[0]


def test_the_signature_follows_the_references_but_not_their_order():
    reordered = {key: REFERENCES[key][::-1] for key in reversed(REFERENCES)}
    changed = REFERENCES | {"owl": ["An owl.", "A bird."]}
    assert score(references=reordered).signature == score().signature
    assert score(references=changed).signature != score().signature


def test_states_facts_about_the_captions():
    result = score({"owl": "A red owl.", "tram": "a red owl", "cook": "a"})
    assert result.captions == {"mean_length": 7 / 3, "distinct_share": 2 / 3, "vocabulary": 3}


@pytest.mark.parametrize(
    ("predictions", "metrics", "message"),
    [
        ({"owl": "a", "fox": "b", "elk": "c"}, FAST, "ids fox, elk"),
        ({}, FAST, "no predictions"),
        ({"owl": "a " * 1001}, FAST, "id owl is too long"),
        ({"owl": "a" * 5001}, FAST, "id owl is too long"),
        (PREDICTIONS, ["spice"], "got spice"),
    ],
)
def test_refuses_what_cannot_be_scored(predictions, metrics, message):
    with pytest.raises(UserError, match=message):
        score(predictions, metrics=metrics)


def test_an_interval_of_a_mean_agrees_with_its_standard_error():
    result = noisy(400, 0.3, seed=1)
    values = [row["rouge_l"] for row in result.per_item().values()]
    low, high = result.intervals()["rouge_l"]
    assert high - low == pytest.approx(2 * 1.96 * np.std(values) / 20, rel=0.1)
    assert all(low < result[key] < high for key, (low, high) in result.intervals().items())
    assert noisy(400, 0.3, seed=1).intervals() == result.intervals()


def test_the_paired_test_tells_a_better_system_from_an_equal_one():
    baseline = noisy(200, 0.3, seed=1)
    for row in paired_test(noisy(200, 0.15, seed=2), baseline).values():
        assert row.p_value < 0.01
        assert 0 < row.interval[0] < row.difference < row.interval[1]
    for row in paired_test(baseline, baseline).values():
        assert (row.p_value, row.interval) == (1, (0, 0))
    equal = [paired_test(noisy(200, 0.3, seed), baseline)["cider"].p_value for seed in range(2, 7)]
    assert np.median(equal) > 0.1


def test_the_paired_test_needs_the_same_items_and_references():
    with pytest.raises(UserError, match="only one side has cook, tram"):
        paired_test(score(), score({"owl": "an owl"}))
    with pytest.raises(UserError, match="same references"):
        paired_test(score(), score(references=REFERENCES | {"owl": ["An owl."]}))
