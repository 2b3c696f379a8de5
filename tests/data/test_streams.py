import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcap.config import Stream
from jaxcap.data.streams import reduce_rows, stack_clips

ROWS = np.array([1, 5, 3, 2, 8, 2, 6], np.float16)[:, None]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"pooling": "sample"}, [1, 2, 6]),
        ({"pooling": "mean"}, [3, 4, 6]),  # the short block is pooled over its one real frame
        ({"pooling": "max"}, [5, 8, 6]),
        ({"pooling": "mean", "difference": True}, [1, 2, 0]),
        ({"pooling": "max", "length": 2}, [5, 8]),
        ({"pooling": "head", "length": 2, "block": 1}, [1, 5]),
    ],
)
def test_blocks_of_three(settings, expected):
    assert reduce_rows(ROWS, Stream(**{"block": 3} | settings))[:, 0].tolist() == expected


@given(st.integers(1, 200), st.integers(1, 12), st.integers(1, 30))
def test_no_clip_loses_its_end(count, block, length):
    tokens = reduce_rows(
        np.arange(count)[:, None], Stream(block=block, length=length, pooling="max")
    )
    assert len(tokens) == min(length, -(-count // block))
    assert tokens[-1, 0] == count - 1


def test_a_grid_gives_a_token_for_each_cell_and_short_clips_are_masked():
    values, mask = stack_clips([np.ones((1, 2, 2, 3)), np.ones((2, 3))], Stream(length=4))
    assert values.sum(-1).tolist() == [[3, 3, 3, 3], [3, 3, 0, 0]]
    assert mask.sum(-1).tolist() == [4, 2]
