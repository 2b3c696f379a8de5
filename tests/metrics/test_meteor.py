import gzip
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcap.errors import UserError
from jaxcap.metrics.meteor import paraphrases
from jaxcap.metrics.meteor.lexicon import data_folder
from jaxcap.metrics.meteor.normalize import meteor_words
from jaxcap.metrics.meteor.paraphrases import load_paraphrases
from jaxcap.metrics.meteor.phrases import find_spans, hash_lines
from jaxcap.metrics.scorer import Scorer

needs_word_lists = pytest.mark.skipif(data_folder() is None, reason="needs pycocoevalcap")

# Prediction, references, and the score recorded from METEOR 1.5 in pycocoevalcap 1.2.
CASES = {
    "same": ("an owl sits on a branch", ["an owl sits on a branch"], 1.0),
    "order": ("on a branch sits an owl", ["an owl sits on a branch"], 0.477669662),
    "stem": ("two owls hooted", ["two owl hooting"], 0.6571428571),
    "synonym": ("the geese chase a car", ["the goose chase a automobile"], 0.8909090909),
    "paraphrase": ("a lot of people wait", ["many people wait"], 0.2617368011),
    "best": ("a cook cuts an onion", ["a tram", "a chef is slicing onions", "cuts"], 0.2857142857),
    "marks": ("the u.s. team 's t-shirt", ["the us team has a t shirt"], 0.4337389988),
    "repeats": ("a man and a man " * 6, ["a man and a boy see a man and a dog " * 3], 0.3184146161),
    "none": ("zebra", ["a tram"], 0.0),
    "empty": ("", ["a tram"], 0.0),
}
CORPUS = 0.3746354209
PAIRS = [("big", "large"), ("big", "very large"), ("in front of", "before"), ("huge", "big")]


def meteor(cases):
    scorer = Scorer({key: case[1] for key, case in cases.items()}, ["meteor"])
    return scorer.score({key: case[0] for key, case in cases.items()})


def hashed(phrase):
    return int(hash_lines(f"{phrase}\n".encode())[0][0])


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "table.gz"
    path.write_bytes(gzip.compress("".join(f"0.5\n{a}\n{b}\n" for a, b in PAIRS).encode()))
    return path


@pytest.fixture
def builds(monkeypatch):
    calls, build = [], paraphrases._build
    monkeypatch.setattr(paraphrases, "_build", lambda path: calls.append(path) or build(path))
    return calls


def partners_of_big(table):
    _, partners, ranks = table.lookup(np.array([hashed("big"), hashed("tiny")], np.uint64))
    return dict(zip(partners.tolist(), ranks.tolist(), strict=True))


BIG = {hashed("large"): 1, hashed("very large"): 3, hashed("huge"): 6}


@needs_word_lists
def test_gives_the_scores_recorded_from_the_toolkit():
    result = meteor(CASES)
    found = {key: row["meteor"] for key, row in result.per_item().items()}
    assert found == pytest.approx({key: case[2] for key, case in CASES.items()}, abs=1e-9)
    assert result["meteor"] == pytest.approx(CORPUS, abs=1e-9)


@needs_word_lists
def test_skipping_references_never_loses_the_best():
    words = "a the man guy is plays playing with car automobile in front of before many".split()  # noqa: SIM905
    generator = np.random.default_rng(0)
    texts = [" ".join(generator.choice(words, generator.integers(1, 9))) for _ in range(600)]
    items = {str(i): (texts[i], texts[i + 1 : i + 6]) for i in range(0, 600, 6)}
    apart = {f"{k} {j}": (text, [refs[j]]) for k, (text, refs) in items.items() for j in range(5)}
    each = meteor(apart).per_item()
    for key, row in meteor(items).per_item().items():
        assert row["meteor"] == pytest.approx(max(each[f"{key} {j}"]["meteor"] for j in range(5)))


@needs_word_lists
def test_endless_repetition_on_both_sides_is_refused():
    assert meteor({"loop": ("owl " * 1000, ["an owl"])})["meteor"] > 0
    with pytest.raises(UserError, match="id loop repeat too much"):
        meteor({"loop": ("owl " * 1000, ["owl " * 999])})


@pytest.mark.parametrize(
    ("sentence", "words"),
    [
        ("a t-shirt in the u.s.", "a t shirt in the us"),
        ("it is n't kim 's", "it is n 't kim ' s"),
        ("red/blue 1,000 -lrb-", "red / blue 1,000 -lrb-"),
        ("st. mark etc.", "st. mark etc ."),
        ("pp. 4 vs. 5 no. 6", "pp. 4 vs. 5 no . 6"),
    ],
)
def test_splits_tokens_further(sentence, words):
    assert meteor_words(sentence, {"pp": True, "vs": False}) == words.split()


@given(st.lists(st.lists(st.text("abé", min_size=1, max_size=4), max_size=9), min_size=1))
def test_spans_hash_as_the_table_does(sentences):
    spans = find_spans(sentences)
    expected = [
        (index, start, size, hashed(" ".join(words[start : start + size])))
        for index, words in enumerate(sentences)
        for start in range(len(words))
        for size in range(1, min(7, len(words) - start) + 1)
    ]
    assert list(zip(*(column.tolist() for column in spans), strict=True)) == expected


def test_concurrent_jobs_build_the_cache_once(source, tmp_path, builds):
    with ThreadPoolExecutor(4) as pool:
        tables = list(pool.map(load_paraphrases, [source] * 4, [tmp_path] * 4))
    assert [partners_of_big(table) for table in tables] == [BIG] * 4
    assert len(builds) == 1


@pytest.mark.parametrize("size", [0, 50, 150])
def test_a_cache_that_is_cut_short_is_built_again(source, tmp_path, builds, size):
    load_paraphrases(source, tmp_path)
    (path,) = tmp_path.glob("meteor/*.npy")
    path.write_bytes(path.read_bytes()[:size])
    assert [partners_of_big(load_paraphrases(source, tmp_path)) for _ in range(2)] == [BIG] * 2
    assert len(builds) == 2


def test_works_where_no_cache_can_be_written(source, tmp_path):
    blocked = shutil.copy(source, tmp_path / "a file")
    assert partners_of_big(load_paraphrases(source, blocked)) == BIG
