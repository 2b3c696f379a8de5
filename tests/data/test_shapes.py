import numpy as np
import pytest

from jaxcap.data import shapes
from jaxcap.data.captions import read_captions


@pytest.mark.parametrize(("direction", "heading"), shapes.DIRECTIONS.items())
def test_a_shape_moves_as_its_caption_says(direction, heading):
    frames = shapes.draw_clip("red", "triangle", direction, np.random.default_rng(0))
    first, last = (np.argwhere(frame[..., 0] > 128).mean(0)[::-1] for frame in frames[[0, -1]])
    np.testing.assert_allclose(last - first, np.multiply(heading, shapes.TRAVEL), atol=1)


def test_the_test_split_has_every_caption_in_clips_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(shapes, "CLIPS_PER_CAPTION", {"train": 1, "test": 1})
    captions, clips = shapes.draw_data_set(tmp_path / "shapes")
    assert len({item.captions for item in read_captions([captions]) if item.split == "test"}) == 48
    assert len({path.read_bytes() for path in clips.iterdir()}) == 96
