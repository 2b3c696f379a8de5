"""ROUGE-L, with the toolkit's choice of the best precision and the best recall apart."""

from collections.abc import Sequence

BETA = 1.2


def rouge_l(prediction: str, references: Sequence[str]) -> float:
    """Sentences are tokens joined by spaces. As in the toolkit, an empty one is one empty token."""
    words = prediction.split(" ")
    places: dict[str, int] = {}
    for index, word in enumerate(words):
        places[word] = places.get(word, 0) | 1 << index
    everywhere = (1 << len(words)) - 1
    longest, recall = 0, 0.0
    for reference in references:
        wanted = reference.split(" ")
        # Bit-parallel longest common subsequence: `row` has a zero for each word of it.
        row = everywhere
        for place in filter(None, map(places.get, wanted)):
            matched = row & place
            row = (row + matched) | (row - matched)
        common = len(words) - (row & everywhere).bit_count()
        longest, recall = max(longest, common), max(recall, common / len(wanted))
    if not longest:
        return 0.0
    precision = longest / len(words)
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)
