"""Matches items to their media files, and checks those."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from jaxcap.clip import Clip
from jaxcap.data.file_facts import FileFacts, Question
from jaxcap.data.item import Item
from jaxcap.data.matching import MEDIA_SUFFIXES, NameIndex, list_files
from jaxcap.data.problems import Kind, Problem
from jaxcap.errors import UserError, listing
from jaxcap.files import checksum

log = logging.getLogger(__name__)

MISSING = Kind(
    "no media file",
    "Check data.media, and that each id is its file's name (a spreadsheet drops the zeros of 007)",
)
SEVERAL = Kind("several media files", "Remove one, or write the id with its folder and extension")
UNREADABLE = Kind("unreadable media", "Replace the file, or correct the item's start and end")


class MediaFiles:
    """The media in some folders and their subfolders."""

    def __init__(self, roots: Sequence[str | Path], cache_dir: Path) -> None:
        self._facts = FileFacts(cache_dir, roots)
        self.index = NameIndex(list_files(roots, MEDIA_SUFFIXES, "data.media"))

    def match(self, items: Sequence[Item]) -> tuple[dict[str, Clip], list[Problem]]:
        """The clips of the items that have exactly one file, by key, and the others' problems."""
        found = [self.index.find(item.spellings) for item in items]
        if spare := len(self.index.paths) - len({path for paths in found for path in paths}):
            log.info("Ignoring %s media files that have no caption in any split.", f"{spare:,}")
        questions = [(paths[0], "digest") for paths in found if len(paths) == 1]
        digests = self._facts.learn(questions, _digest, "Reading media")
        clips, problems = {}, []
        for item, paths in zip(items, found, strict=True):
            if len(paths) != 1:
                problems.append(Problem(SEVERAL if paths else MISSING, item.id, listing(paths, 3)))
            elif isinstance(digest := digests[paths[0], "digest"], UserError):
                problems.append(Problem(UNREADABLE, item.id, str(digest)))
            else:
                clips[item.key] = Clip(Path(paths[0]), item.start, item.end, digest)
        return clips, problems

    def check(self, clips: Mapping[str, Clip], probe: Callable[[Clip], None]) -> list[Problem]:
        """The problems of the clips that `probe` refuses."""
        asked = {key: (str(c.path), f"probe {c.start} {c.end}") for key, c in clips.items()}
        clip_of = {question: clips[key] for key, question in asked.items()}

        def passes(question: Question) -> str:
            probe(clip_of[question])
            return ""

        answers = self._facts.learn(clip_of, passes, "Checking media")
        return [
            Problem(UNREADABLE, key, str(answers[question]).rstrip("."))
            for key, question in asked.items()
            if isinstance(answers[question], UserError)
        ]


def _digest(question: Question) -> str:
    return checksum(question[0])
