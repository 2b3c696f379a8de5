import json
import random
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcap.metrics import tokenizer
from jaxcap.metrics.tokenizer import detokenize, tokenize

CASES = {
    "A heron stands, very still, in a pond.": "a heron stands very still in a pond",
    "The baker's oven isn't hot; they've waited": "the baker 's oven is n't hot they 've waited",
    "She cannot swim but is gonna try": "she can not swim but is gon na try",
    "Two otters (one asleep) [sic] {ok}": "two otters -lrb- one asleep -rrb- -lsb- sic -rsb- "
    "-lcb- ok -rcb-",
    'A "STOP" sign -- bent... and \u2018rusty\u2019': "a stop sign bent and rusty",
    "Dr. Lee leaves the U.S. at 9:15 a.m. by ship": "dr. lee leaves the u.s. at 9:15 a.m. by ship",
    "Lane no. 4 has no. Really": "lane no. 4 has no really",
    "An R&B duo sings r&b &amp; soul": "an r&b duo sings r & b & soul",
    "A $1,250.50 well-made red/blue kite, 20% off": "a $ 1,250.50 well-made red/blue kite 20 % off",
    "It takes 2 1/2 cups or ½ a jug": "it takes 2\xa01/2 cups or 1/2 a jug",
    "Wow!! Really? Yes!": "wow !! really yes",
    "At 5 o'clock, rock 'n' roll of the '80s": "at 5 o'clock rock 'n' roll of the '80s",
    "Mail kim@example.com or see www.example.org": "mail kim@example.com or see www.example.org",
    "A <unk> eats crème brûlée :) outside": "a <unk> eats crème brûlée :-rrb- outside",
    "a cat\x01naps\ufeff \U0001f600 here ||| now": "a cat naps here | | | now",
    "Plan B. The end": "plan b the end",
    "": "",
}
WORDS = (  # noqa: SIM905
    "a A The owl it's don't cannot Wanna O'Hara y'all U.S. Mr. no. etc. x-ray 3 1990s 3.5 1,000 "
    "1/2 2nd AT&T and/or photo.jpg café C I 555 1234 <unk> kids' Ill st"
).split()
MARKS = [*" " * 12, *".,;:!?'\"()[]-/&#$%*+=@_|\u2019\u2014€", ". ", ", ", "...", " ("]
messy = st.lists(st.tuples(st.sampled_from(WORDS), st.sampled_from(MARKS)), max_size=6).map(
    lambda pairs: "".join(word + mark for word, mark in pairs)
)


@pytest.mark.parametrize("text", CASES)
def test_gives_treebank_tokens(text):
    assert " ".join(tokenize(text)) == CASES[text]


@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_agrees_with_the_live_toolkit():
    toolkit = pytest.importorskip("pycocoevalcap.tokenizer.ptbtokenizer")
    draw = random.Random(0).choice
    mixed = ["".join(draw(WORDS) + draw(MARKS) for _ in range(3)) + " z" for _ in range(2000)]
    texts = [*CASES, *mixed]
    expected = toolkit.PTBTokenizer().tokenize({0: [{"caption": text} for text in texts]})[0]
    assert [" ".join(tokenize(text)) for text in texts] == expected


def test_agrees_with_the_toolkit_on_real_captions(real_data):
    lines = (real_data / "scoring" / "tokenizer_expected.jsonl").read_text("utf-8").splitlines()
    rows = [json.loads(line) for line in lines]
    assert [" ".join(tokenize(row["text"])) for row in rows] == [row["tokens"] for row in rows]


def test_chinese_and_japanese_are_split_by_character():
    assert tokenize("一个人在看TV\uff0c很开心。") == [*"一个人在看", "tv", *"很开心"]
    assert tokenize("「ネコ」が走る、") == [*"ネコが走る"]
    assert tokenize("か\u3099") == ["が"]
    assert tokenize("개가 달린다") == ["개가", "달린다"]


@pytest.mark.parametrize("separator", ["\n", "\r\n", "\t", "\x0b", "\x00", "\x85", "\u2028"])
def test_line_breaks_and_control_characters_separate_words(separator):
    assert tokenize(f"an owl{separator}hoots") == ["an", "owl", "hoots"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["a", "A", "Owl", "St", "Ill", "etc", "Gonna", *"  ,,."])))
def test_the_fast_path_agrees_with_the_rules(pieces):
    text = "".join(pieces)
    assert tokenize(text) == tokenizer._treebank(text)


@given(st.text() | messy)
def test_tokens_are_never_empty_and_hold_no_space(text):
    assert all(token and not set(token) & set(" \n\r") for token in tokenize(text))


def test_long_unbroken_text_is_tokenised():
    assert tokenize("ab;" * 1000) == ["ab"] * 1000
    assert tokenize("x" * 50_000 + " 1") == ["x" * 50_000, "1"]


@pytest.mark.parametrize(
    "text",
    [
        "the baker's oven isn't hot",
        "two otters (one asleep) cannot pay $5 or 20%",
        "an R&B duo sings",
        "一个人在看 tv",
        "a jar of vitamin c.",
        "",
    ],
)
def test_detokenize_restores_readable_text(text):
    assert detokenize(tokenize(text)) == text


@settings(max_examples=200)
@given(messy)
def test_detokenized_text_gives_the_same_tokens(text):
    tokens = tokenize(text)
    assert tokenize(detokenize(tokens)) == tokens
