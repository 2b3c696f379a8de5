import numpy as np
import pytest

from jaxcap.config import Stream
from jaxcap.reporting.placement import on_frames


def heat(stream, stored, frames, tokens):
    """[tokens, frames, side, side], for a word that looks at each token alone."""
    found = on_frames("name", np.eye(tokens), stream, stored, frames)
    return np.frombuffer(found.heat, np.uint8).reshape(tokens, frames, found.side, found.side)


@pytest.mark.parametrize(
    "settings, rows, expected",
    [
        ({"length": 2}, 80, ["1100", "0011"]),
        ({"length": 2, "pooling": "max", "difference": True}, 80, ["1100", "0011"]),
        ({"length": 2, "pooling": "sample"}, 80, ["1000", "0010"]),
        ({"length": 2, "pooling": "head", "block": 20}, 80, ["1000", "0100"]),
        ({"length": 9, "block": 3}, 4, ["1110", "0001"]),
        ({"length": 9}, 2, ["1100", "0011"]),
    ],
)
def test_a_token_lights_the_frames_that_it_was_made_from(settings, rows, expected):
    found = heat(Stream(**settings), (rows, 5), frames=4, tokens=2)[..., 0, 0]
    assert found.tolist() == [[255 * int(digit) for digit in token] for token in expected]


def test_a_grids_tokens_go_row_by_row_and_then_frame_by_frame():
    found = heat(Stream(output="grid", length=18), (2, 9, 5), frames=2, tokens=18)
    assert np.array_equal(found.reshape(18, 18), 255 * np.eye(18))


def test_an_averaged_grid_is_shown_at_its_own_side():
    found = heat(Stream(output="grid", grid_side=3, length=9), (1, 256, 5), frames=1, tokens=9)
    assert np.array_equal(found.reshape(9, 9), 255 * np.eye(9))


def test_a_clips_fine_grid_is_shown_coarser():
    found = heat(Stream(output="grid", length=392), (2, 196, 5), frames=2, tokens=392)
    assert np.argwhere(found[196 + 14 * 3 + 13]).tolist() == [[1, 1, 6]]


@pytest.mark.parametrize("backbone, fit", [("resnet50", "crop"), ("tiny", "squash")])
def test_cells_cover_what_the_backbone_saw(backbone, fit):
    stream = Stream(backbone=backbone, output="grid", length=4)
    assert on_frames("grid", np.eye(4), stream, (1, 4, 5), 1).fit == fit
