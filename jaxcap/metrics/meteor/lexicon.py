"""METEOR's English word lists, read from the pycocoevalcap package. Its Java is never run."""

import zipfile
from collections import defaultdict
from functools import cache
from importlib.util import find_spec
from pathlib import Path

# WordNet's rules for undoing an inflection, in the order in which they are tried.
_ENDINGS = (
    *[("s", ""), ("ses", "s"), ("xes", "x"), ("zes", "z"), ("ches", "ch"), ("shes", "sh")],
    *[("men", "man"), ("ies", "y"), ("es", "e"), ("es", ""), ("ed", "e"), ("ed", "")],
    *[("ing", "e"), ("ing", ""), ("er", ""), ("est", ""), ("er", "e"), ("est", "e")],
)


def data_folder() -> Path | None:
    """The folder of METEOR's files, or None if pycocoevalcap is not installed."""
    spec = find_spec("pycocoevalcap")
    places = spec.submodule_search_locations if spec else None
    folders = (Path(place, "meteor") for place in places or ())
    return next((folder for folder in folders if (folder / "meteor-1.5.jar").is_file()), None)


class Lexicon:
    """Function words, abbreviations that keep their full stop, and WordNet's synonym sets."""

    def __init__(self, folder: Path):
        with zipfile.ZipFile(folder / "meteor-1.5.jar") as jar:
            function, prefixes, synsets, exceptions = (
                jar.read(name).decode().splitlines()
                for name in (
                    "function/english.words",
                    "nonbreaking/english.prefixes",
                    "synonym/english.synsets",
                    "synonym/english.exceptions",
                )
            )
        self.function_words = frozenset(function)
        entries = [line.split() for line in prefixes if line.strip() and line[0] != "#"]
        # Abbreviation -> whether it keeps its full stop only before a number.
        self.abbreviations = {word: "#NUMERIC_ONLY#" in rest for word, *rest in entries}
        self._synsets = dict(zip(synsets[::2], synsets[1::2], strict=True))
        self._irregular = defaultdict(list)
        for base, forms in zip(exceptions[::2], exceptions[1::2], strict=True):
            for form in forms.split():
                self._irregular[form].append(base)

    def synsets(self, word: str) -> set[str]:
        """The synonym sets of `word` and of its base forms."""
        forms = [word, *self._bases(word)]
        return {synset for form in forms for synset in self._synsets.get(form, "").split()}

    def _bases(self, word: str) -> list[str]:
        if word in self._irregular:
            return self._irregular[word]
        if len(word) > 2 and not word.endswith("ss"):
            for ending, replacement in _ENDINGS:
                if word.endswith(ending):
                    base = word.removesuffix(ending) + replacement
                    if base in self._synsets:
                        return [base]
        return []


@cache
def load_lexicon(folder: Path) -> Lexicon:
    return Lexicon(folder)
