"""Finds the file, or the array, that an id names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from jaxcap.errors import UserError

MEDIA_SUFFIXES = frozenset(
    ".avif .bmp .jfif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp "  # noqa: SIM905
    ".3gp .avi .flv .gif .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv".split()
)


class NameIndex:
    """Looks up paths by the end of their name, with or without extensions.

    Accents match however they are encoded, and letter case matters only where it tells two apart.
    With `any_media_suffix`, the id `a.avi` also finds `a` and `a.npy`.
    """

    def __init__(
        self,
        paths: Iterable[str],
        suffixes: Collection[str] = (),
        *,
        any_media_suffix: bool = False,
    ) -> None:
        self._any_media_suffix = any_media_suffix
        self._entries: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
        self.paths = list(paths)
        for path in self.paths:
            folder, _, name = _normal(path).rpartition("/")
            stem = _without(name, suffixes)
            for spelling in {name, stem, _without(stem, MEDIA_SUFFIXES)}:
                self._entries[spelling.casefold()].append((f"/{folder}", spelling, path))

    def find(self, spellings: Iterable[str]) -> list[str]:
        """The paths that match the first of `spellings` to match any."""
        names = [_normal(spelling) for spelling in spellings]
        for name in names:
            if found := self._find(name):
                return found
        if self._any_media_suffix:
            for name in names:
                if found := self._find(_without(name, MEDIA_SUFFIXES)):
                    return found
        return []

    def _find(self, wanted: str) -> list[str]:
        folder, _, name = wanted.rpartition("/")
        entries = self._entries.get(name.casefold(), [])
        if folder:
            tail = f"/{folder.lstrip('/')}".casefold()
            entries = [entry for entry in entries if entry[0].casefold().endswith(tail)]
        exact = [path for at, spelling, path in entries if spelling == name and at.endswith(folder)]
        return sorted(exact or (path for *_, path in entries))


def list_files(roots: Iterable[str | Path], suffixes: Collection[str], setting: str) -> list[str]:
    """The absolute paths of the files with `suffixes` in `roots` and their subfolders.

    Hidden files are left out, and a folder that links reach twice is read once.
    """
    seen: set[Path] = set()
    paths: set[str] = set()
    for root in (Path(root).expanduser().absolute() for root in roots):
        if not root.exists():
            raise UserError(f"{setting}: {root} does not exist. Check the path.")
        paths.update(_walk(root, seen) if root.is_dir() else [str(root)])
    return sorted(path for path in paths if _without(path, suffixes) != path)


def _walk(root: Path, seen: set[Path]) -> Iterator[str]:
    for folder, folders, files in os.walk(root, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (f"{folder}{os.sep}{name}" for name in files if not name.startswith("."))


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _without(name: str, suffixes: Collection[str]) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if stem and f".{suffix.lower()}" in suffixes else name
