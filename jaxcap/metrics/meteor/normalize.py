"""METEOR's own splitting, which the toolkit applies on top of the Treebank tokens."""

import re
from collections.abc import Mapping

# METEOR's letters are Latin and Cyrillic. Any other character is a word by itself.
_LETTER = "a-z\xc0-\xd6\xd8-\xf6\xf8-\u017e\u0400-\u0527\u1d00-\u1d7f\ua640-\ua66e\ua67e-\ua697"
_PLAIN = re.compile("[a-z0-9 ]*")
_HAS_LETTER = re.compile(f"[{_LETTER}]")
# The matches of a step do not overlap, so `a-b-c` becomes `a b-c`, as it does in METEOR.
_STEPS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (f"[^0-9{_LETTER} .'`,\u2018\u2019-]|\\.{{2,}}", r" \g<0> "),
        ("([^0-9]),([^0-9])", r"\1 , \2"),
        ("([0-9]),([^0-9])", r"\1 , \2"),
        ("([^0-9]),([0-9])", r"\1 , \2"),
        ("[`\u2018\u2019]", "'"),
        ("[\u201c\u201d]|''", ' " '),
        ("\u2013", "-"),
        ("--", "-"),
        (f"([0-9{_LETTER}.])-([0-9{_LETTER}])", r"\1 \2"),
        (f"([^{_LETTER}])'([^{_LETTER}])", r"\1 ' \2"),
        (f"([^0-9{_LETTER}])'([{_LETTER}])", r"\1 ' \2"),
        (f"([{_LETTER}])'([^{_LETTER}])", r"\1 ' \2"),
        (f"([{_LETTER}])'([{_LETTER}])", r"\1 '\2"),
        ("([0-9])'s", r"\1 's"),
    )
]


def meteor_words(sentence: str, abbreviations: Mapping[str, bool]) -> list[str]:
    """Splits lower-cased tokens, joined by spaces, into the words that METEOR aligns."""
    if _PLAIN.fullmatch(sentence):
        return sentence.split()
    sentence = f" {sentence} "
    for pattern, replacement in _STEPS:
        sentence = pattern.sub(replacement, sentence)
    pieces = re.findall("[^ ]+", sentence)
    words = []
    for piece, following in zip(pieces, [*pieces[1:], " "], strict=True):
        words += _split_full_stop(piece, following[0], abbreviations).split()
    return words


def _split_full_stop(word: str, following: str, abbreviations: Mapping[str, bool]) -> str:
    body = word[:-1]
    if not word.endswith(".") or not body.strip("."):
        return word
    if "." in body and _HAS_LETTER.search(body):
        return word.replace(".", "")
    known = body in abbreviations and (not abbreviations[body] or "0" <= following <= "9")
    return word if known or "a" <= following <= "z" else f"{body} ."
