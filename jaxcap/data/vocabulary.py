"""Words to tokens and back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, takewhile

from jaxcap.batch import END, UNKNOWN
from jaxcap.config import TextConfig
from jaxcap.errors import UserError

# Upper case, so that no lower-cased word of a caption can be one of them.
SPECIALS = ("<PAD>", "<START>", "<END>", "<UNKNOWN>")


class Vocabulary:
    """The special tokens, then the words by falling frequency."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = tuple(words)
        self.tokens = {word: token for token, word in enumerate(self.words)}

    @classmethod
    def count(cls, captions: Iterable[Sequence[str]], text: TextConfig) -> "Vocabulary":
        counts = Counter(chain.from_iterable(captions))
        common = [word for word, count in counts.items() if count >= text.min_count]
        if not common:
            raise UserError(
                f"no word occurs {text.min_count} times in the training captions: "
                "lower text.min_count."
            )
        common.sort(key=lambda word: (-counts[word], word))
        return cls([*SPECIALS, *common[: text.vocabulary_size]])

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self.tokens.get(word, UNKNOWN) for word in words]

    def decode(self, tokens: Iterable[int]) -> list[str]:
        """The words before the end token."""
        return [self.words[token] for token in takewhile(lambda token: token > END, tokens)]
