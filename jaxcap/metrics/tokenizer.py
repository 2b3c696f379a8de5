"""Captions to the COCO toolkit's tokens, and tokens back to readable text."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import product

from jaxcap.metrics.treebank import FUSED_WORDS, may_keep_full_stop, treebank_tokens

# The toolkit also lists the brackets, but in capitals, which its lower-cased tokens never match.
_PUNCTUATION = frozenset({"''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"})
# Letters, spaces, commas and a last full stop: text that may need nothing but splitting.
_ORDINARY = re.compile(r"[A-Za-z ,]*+\.? *+")
_LINE_BREAK = re.compile("[\n\r\v\f\x1c-\x1f\x85\u2028\u2029]")
# Han characters and kana.
_CJK = re.compile(
    "([\u3005-\u3007\u3041-\u3096\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff\u31f0-\u31ff\u3400-\u4dbf"
    "\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af])"
)
_CJK_PUNCTUATION = re.compile(
    "[\u3001-\u3003\u3008-\u3011\u3014-\u301f\u30fb\uff01\uff02\uff07-\uff09\uff0c-\uff0e\uff1a"
    "\uff1b\uff1f\uff5e\uff61-\uff65]"
)
_OPENING = {"-lrb-": "(", "-lsb-": "[", "-lcb-": "{", "$": "$", "#": "#"}
_CLOSING = {"-rrb-": ")", "-rsb-": "]", "-rcb-": "}", "%": "%"}
_CLITICS = frozenset({"'s", "'m", "'d", "'re", "'ve", "'ll", "n't"})


def has_cjk(text: str) -> bool:
    """Whether `text` holds Chinese or Japanese characters, each of which is a token."""
    return not text.isascii() and _CJK.search(text) is not None


def tokenize(text: str) -> list[str]:
    """The toolkit's tokens: Penn Treebank, lower-cased, without punctuation.

    Chinese and Japanese characters are a token each. No token holds a space or a line break, but a
    few hold a no-break space, such as the fraction `1 1/2`.
    """
    if _ORDINARY.fullmatch(text):
        words = text.lower().replace(",", " ").rstrip(". ").split()
        if not words or (FUSED_WORDS.isdisjoint(words) and not may_keep_full_stop(words[-1])):
            return words
    if not has_cjk(text):
        return _treebank(text)
    # Composing keeps a kana and its voicing mark one character.
    text = _CJK_PUNCTUATION.sub(" ", unicodedata.normalize("NFC", text))
    tokens: list[str] = []
    for index, piece in enumerate(_CJK.split(text)):
        tokens += [piece] if index % 2 else _treebank(piece)
    return tokens


def _treebank(text: str) -> list[str]:
    tokens = treebank_tokens(_LINE_BREAK.sub(" ", text))
    return [token for token in tokens if token not in _PUNCTUATION]


def detokenize(tokens: Iterable[str]) -> str:
    """Readable text that `tokenize` turns back into `tokens`.

    Clitics and brackets are put back, and Chinese and Japanese characters are joined.
    """
    tokens = list(tokens)
    pieces = [_readable(*pair) for pair in zip(["", *tokens], tokens, strict=False)]
    text = "".join(glue + word for glue, word in pieces).lstrip()
    if tokenize(text) == tokens:
        return text
    # Some tokens arise only from capitals (R&B) or before a comma, and some neighbours would merge.
    text = ""
    for count, (glue, word) in enumerate(pieces, 1):
        token = tokens[count - 1]
        spellings = (word, word.title(), word.upper(), word + ",", token, word.title() + ",")
        options = (text + g + s for g, s in product((glue, " ", ", "), spellings))
        text = next((o for o in options if tokenize(o) == tokens[:count]), text + glue + word)
    return text.lstrip()


def _readable(previous: str, token: str) -> tuple[str, str]:
    """What goes between `previous` and `token`, and how `token` is written."""
    attached = (
        previous in _OPENING
        or token in _CLOSING
        or previous == "y'"
        or (token in _CLITICS and previous[-1:].isalpha())
        or (previous + token in FUSED_WORDS and len(previous) == 3)
        or (has_cjk(previous) and has_cjk(token))
    )
    word = _OPENING.get(token) or _CLOSING.get(token) or token
    return "" if attached else " ", word.replace("\xa0", " ")
