"""Which phrases of the predictions can match which phrases of the references, and at what stage."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, pairwise

import numpy as np
from snowballstemmer.english_stemmer import EnglishStemmer

from jaxcap.metrics.meteor.alignment import EXACT, PARAPHRASE, STEM, SYNONYM, Match
from jaxcap.metrics.meteor.lexicon import Lexicon
from jaxcap.metrics.meteor.paraphrases import Paraphrases
from jaxcap.metrics.meteor.phrases import Spans, find_spans, hash_words

Span = tuple[int, int, int]  # start, length, phrase
Link = tuple[int, int]  # stage, rank in the paraphrase table
# A phrase of the references -> (stage, rank, start, length) of each match in the prediction.
Partners = dict[int, list[tuple[int, int, int, int]]]


@lru_cache(maxsize=1 << 17)
def _stem(word: str) -> str:
    return EnglishStemmer().stemWord(word)


def _vocabulary(sentences: Sequence[Sequence[str]]) -> dict[str, int]:
    """Word -> its hash."""
    words = list(set(chain.from_iterable(sentences)))
    return dict(zip(words, hash_words(words)[0].tolist(), strict=True))


def _word_links(
    predicted: Iterable[str], wanted: Iterable[str], lexicon: Lexicon
) -> Iterator[tuple[str, str, int]]:
    """(predicted word, reference word, stage) for the first three stages."""
    by_stem, by_synset = defaultdict(list), defaultdict(list)
    for word in predicted:
        by_stem[_stem(word)].append(word)
        for synset in lexicon.synsets(word):
            by_synset[synset].append(word)
    for other in wanted:
        for word in by_stem.get(_stem(other), ()):
            yield word, other, EXACT if word == other else STEM
        shared = by_synset.keys() & lexicon.synsets(other)
        for word in {word for synset in shared for word in by_synset[synset]} - {other}:
            yield word, other, SYNONYM


def _by_sentence(spans: Spans, sentences: int) -> Iterator[list[Span]]:
    bounds = np.searchsorted(spans.sentence, np.arange(sentences + 1)).tolist()
    rows = list(zip(*(column.tolist() for column in spans[1:]), strict=True))
    return (rows[start:stop] for start, stop in pairwise(bounds))


class Matcher:
    """The links between the phrases of some predictions and some references.

    `prediction_spans` and `reference_spans` yield each sentence's phrases in turn.
    """

    def __init__(
        self,
        predictions: Sequence[Sequence[str]],
        references: Sequence[Sequence[str]],
        lexicon: Lexicon,
        paraphrases: Paraphrases,
    ):
        self._links: dict[int, dict[int, list[Link]]] = defaultdict(lambda: defaultdict(list))
        ours, theirs = _vocabulary(predictions), _vocabulary(references)
        for word, other, stage in _word_links(ours, theirs, lexicon):
            self._links[ours[word]][theirs[other]].append((stage, 0))
        predicted = find_spans(predictions)
        phrases, partners, ranks = paraphrases.lookup(np.unique(predicted.phrase))
        words = np.fromiter(chain.from_iterable(self._links.values()), np.uint64)
        wanted = find_spans(references, np.union1d(partners, words))
        used = np.isin(partners, wanted.phrase)
        rows = (column[used].tolist() for column in (phrases, partners, ranks))
        for phrase, partner, rank in zip(*rows, strict=True):
            self._links[phrase][partner].append((PARAPHRASE, rank))
        self.prediction_spans = _by_sentence(predicted, len(predictions))
        self.reference_spans = _by_sentence(wanted, len(references))

    def partners(self, prediction: list[Span], references: list[list[Span]]) -> Partners:
        """What the phrases of one item's references can match in its prediction."""
        present = {span[2] for spans in references for span in spans}
        found: Partners = defaultdict(list)
        for start, length, phrase in prediction:
            if links := self._links.get(phrase):
                for other in links.keys() & present:
                    found[other] += [(*link, start, length) for link in links[other]]
        return found


def candidates(
    reference: list[Span], words: int, partners: Partners, last: int
) -> list[list[Match]]:
    """The matches of stages up to `last` at each of a reference's words, in METEOR's order."""
    found = []
    for position, size, phrase in reference:
        for stage, rank, start, length in partners.get(phrase, ()):
            if stage > last:
                continue
            masks = ((1 << size) - 1) << position, ((1 << length) - 1) << start
            match = Match(stage, position, size, masks[0], start, length, masks[1])
            # The table is searched from the reference's phrases first, then from the prediction's.
            order = (stage, 1, start, length, rank) if rank & 1 else (stage, 0, size, rank, start)
            found.append((order, match))
    found.sort()
    matches: list[list[Match]] = [[] for _ in range(words)]
    for _, match in found:
        matches[match.reference_start].append(match)
    return matches
