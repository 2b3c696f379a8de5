"""Features that another program computed: npy, npz, HDF5 and safetensors. Never pickles."""

import contextlib
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from jaxtyping import Float32

from jaxcap.data.file_facts import FileFacts, Question
from jaxcap.data.item import Item
from jaxcap.data.matching import NameIndex, list_files
from jaxcap.data.problems import Kind, Problem
from jaxcap.errors import UserError, listing

SUFFIXES = (".npy", ".npz", ".h5", ".hdf5", ".safetensors")
_USUAL_NAMES = ("features", "feature", "feats", "feat")  # of the array, where an item has several

Rows = Float32[np.ndarray, "rows ... width"]
_Arrays = tuple[list[str], Callable[[str], Any]]  # a file's array names, and a reader of one


class FeatureSource:
    """One stream: a folder with a file for each item, or a file with an array for each item."""

    def __init__(self, stream: str, location: str, cache_dir: Path) -> None:
        self._setting = f"data.features.{stream}"
        self._path = Path(location).expanduser().absolute()
        self._facts = FileFacts(cache_dir, [location])
        self._read_member: Callable[[str], Any] | None = None
        names = list_files([self._path], SUFFIXES, self._setting)
        if not names or (self._path.is_file() and self._path.suffix.lower() == ".npy"):
            raise UserError(
                f"{self._setting}: {self._path} has no arrays named by id. Give a folder with a "
                "file for each item, or one .npz, .h5 or .safetensors file. Pickles (.pkl, .pt) "
                "are never loaded: save their arrays with numpy.save."
            )
        if self._path.is_file():
            members, self._read_member = _open(self._path)
            self._members = {_owner(member): member for member in members}
            names = list(self._members)
        self.index = NameIndex(names, SUFFIXES, any_media_suffix=True)
        self._found: dict[str, tuple[str, str]] = {}  # key -> the array's name and digest

    def check(self, items: Sequence[Item]) -> tuple[dict[str, str], list[Problem]]:
        """Reads each item's array once. Returns the good ones' digests by key, and the problems."""
        cure = (
            f"Name one file or array for each id. It has {listing(self.index.paths, 2) or 'none'}"
        )
        unmatched = Kind(f"no single array in {self._setting}", cure)
        unusable = Kind(f"unusable array in {self._setting}", "Compute these features again")
        problems, asked = [], {}
        for item in items:
            # The segments of a file cannot share its features, so they go by their own ids.
            names = self.index.find([item.key] if item.is_segment else item.spellings)
            if len(names) == 1:
                asked[item.key] = (str(self._path) if self._read_member else names[0], names[0])
            else:
                problems.append(Problem(unmatched, item.id, listing(names, 3)))
        answers = self._facts.learn(asked.values(), self._describe, f"Checking {self._setting}")
        shapes = {}
        for key, question in asked.items():
            if isinstance(answer := answers[question], UserError):
                problems.append(Problem(unusable, key, str(answer)))
            else:
                digest, shapes[key] = answer.split(" ", 1)
                self._found[key] = (question[1], digest)
        usual = Counter(shapes.values()).most_common(1)[0][0] if shapes else ""
        wrong = Kind(f"wrong width in {self._setting}", f"Most items have rows of {usual}")
        problems += [Problem(wrong, key, shape) for key, shape in shapes.items() if shape != usual]
        return {key: self._found[key][1] for key in shapes if shapes[key] == usual}, problems

    def select(self, items: Sequence[Item]) -> "OutsideFeatures":
        """The features of items that passed `check`, in their order."""
        found = [self._found[item.key] for item in items]
        key = xxhash.xxh3_128_hexdigest(" ".join(digest for _, digest in found).encode())
        return OutsideFeatures(self._read, [name for name, _ in found], key)

    def _read(self, name: str) -> Rows:
        with _reading(name):
            if self._read_member:
                array = np.asarray(self._read_member(self._members[name]))
            else:
                members, read = _open(Path(name))
                array = np.asarray(read(_only(members)))
        if array.dtype.kind not in "fiub" and array.dtype.name != "bfloat16":
            raise UserError(f"it holds {array.dtype}, not numbers")
        if not array.ndim or not array.size:
            raise UserError(f"it has the shape {array.shape}, with no rows")
        with np.errstate(over="ignore"):
            return np.atleast_2d(np.ascontiguousarray(array, np.float32))

    def _describe(self, question: Question) -> str:
        rows = self._read(question[1])
        if not np.isfinite(rows).all():
            raise UserError("non-finite values: NaN or infinity")
        shape = " x ".join(map(str, rows.shape[1:]))
        digest = xxhash.xxh3_128(shape.encode())
        digest.update(rows.data)
        return f"{digest.hexdigest()} {shape}"


class OutsideFeatures:
    """The arrays of a data set's items, read on demand. `key` is a digest of their content."""

    def __init__(self, read: Callable[[str], Rows], names: list[str], key: str) -> None:
        self._read, self._names, self.key = read, names, key

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> Rows:
        """The float32 rows of an item. A vector is one row."""
        return self._read(self._names[index])


def _open(path: Path) -> _Arrays:
    with _reading(str(path)):
        if path.suffix.lower() == ".safetensors":
            import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
            from safetensors import safe_open

            tensors = safe_open(path, "numpy")
            return list(tensors.keys()), tensors.get_tensor
        if path.suffix.lower() in (".h5", ".hdf5"):
            import h5py

            file, names = h5py.File(path, "r"), list[str]()
            file.visit_links(names.append)
            return [name for name in names if isinstance(file.get(name), h5py.Dataset)], file.get
        loaded = np.load(path, allow_pickle=False)
        return (
            ([""], lambda _: loaded)
            if isinstance(loaded, np.ndarray)
            else (loaded.files, loaded.get)
        )


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    from safetensors import SafetensorError

    damaged = (zipfile.BadZipFile, zlib.error, SafetensorError, EOFError, MemoryError)
    try:
        yield
    except (OSError, ValueError, TypeError, *damaged) as error:
        # numpy's own message would advise loading the pickle.
        cause = "it is not a plain array, and pickles are never loaded"
        raise UserError(
            f"cannot read {name}: {cause if 'pickle' in str(error) else error}"
        ) from None


def _owner(member: str) -> str:
    """The id that an array in a shared file belongs to: `ID`, or `ID/features`."""
    group, _, name = member.rpartition("/")
    return group if group and name in _USUAL_NAMES else member


def _only(members: list[str]) -> str:
    chosen = members if len(members) == 1 else [name for name in members if name in _USUAL_NAMES]
    if len(chosen) != 1:
        raise UserError(f"its file has the arrays {listing(members)}: name one of them `features`")
    return chosen[0]
