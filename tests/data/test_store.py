import json
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jaxcap.data.store import Store
from jaxcap.errors import UserError


def opened(folder):
    return Store(folder, np.float16, (4,))


def rows(number):
    return np.full((1 + number % 3, 4), number, np.float16)


def items(numbers):
    return ((str(number), rows(number)) for number in numbers)


def assert_holds(store, numbers):
    assert len(store) == len(numbers)
    for number in numbers:
        np.testing.assert_array_equal(store[str(number)], rows(number), strict=True)


def test_items_come_back_read_only_after_reopening(tmp_path):
    store = opened(tmp_path / "new")
    store.add(items(range(5)))
    assert_holds(store, range(5))
    store.add(items(range(5, 9)))
    assert_holds(opened(tmp_path / "new"), range(9))
    assert "9" not in store
    assert not store["8"].flags.writeable


def test_format_1_still_opens(tmp_path):
    (tmp_path / "store.json").write_text('{"format": 1, "dtype": "<f2", "row_shape": [4]}')
    (tmp_path / "a.rows").write_bytes(b"\x00\x00" * 4 + b"\x00\x3c" * 8)
    (tmp_path / "a.index").write_text('["0", 0, 1]\n["1", 1, 2]\n')
    assert_holds(opened(tmp_path), [0, 1])


def test_several_writers_fill_one_store_at_once(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: opened(tmp_path).add(items(range(i, i + 80))), (0, 40, 80, 120)))
    assert_holds(opened(tmp_path), range(200))


def test_the_first_writer_of_a_key_wins(tmp_path):
    early, late = opened(tmp_path), opened(tmp_path)
    early.add(items([3]))
    late.add([("3", rows(7))])
    assert_holds(late, [3])


def test_a_killed_writer_leaves_what_it_committed(tmp_path):
    code = """
import os, pathlib, sys, numpy as np
from jaxcap.data.store import Store
def items():
    yield "0", np.zeros((1, 4), np.float16)
    os.kill(os.getpid(), 9)
Store(pathlib.Path(sys.argv[1]), np.float16, (4,)).add(items())
"""
    killed = subprocess.run([sys.executable, "-c", code, tmp_path], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert_holds(opened(tmp_path), [0])


@pytest.mark.parametrize("suffix", ["rows", "index"])
def test_a_file_cut_at_any_byte_loses_only_its_last_items(tmp_path, suffix):
    opened(tmp_path).add(items(range(1, 4)))
    (path,) = tmp_path.glob(f"*.{suffix}")
    whole, counts = path.read_bytes(), set()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        store = opened(tmp_path)
        assert_holds(store, range(1, 1 + len(store)))
        counts.add(len(store))
    assert counts >= {0, 1, 2}
    store.add(items([3]))
    assert_holds(store, range(1, 4))


def test_an_interruption_keeps_every_finished_item(tmp_path):
    def interrupted():
        yield from items(range(5))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        opened(tmp_path).add(interrupted())
    assert_holds(opened(tmp_path), range(5))


def test_a_full_disk_is_named_and_the_store_stays_good(tmp_path):
    store = Store(tmp_path, np.uint8, (1000,))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3500, limits[1]))
    try:
        with pytest.raises(UserError, match="Free some space"):
            store.add((str(i), np.full((1, 1000), i, np.uint8)) for i in range(9))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    store = Store(tmp_path, np.uint8, (1000,))
    assert len(store) == 3
    assert (store["2"] == 2).all()


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (json.dumps({"format": 2}), "Upgrade jaxcap"),
        (json.dumps({"format": 1, "dtype": "<f2", "row_shape": [5]}), "does not describe"),
        ("", "Delete"),
    ],
)
def test_a_header_that_does_not_fit_is_refused(tmp_path, header, message):
    (tmp_path / "store.json").write_text(header)
    with pytest.raises(UserError, match=message):
        opened(tmp_path)


@pytest.mark.parametrize("wrong", [rows(1)[:, :3], rows(1)[:0], rows(1).astype(np.float32)])
def test_rows_of_another_layout_are_refused(tmp_path, wrong):
    with pytest.raises(ValueError, match="does not fit"):
        opened(tmp_path).add([("1", wrong)])
