import numpy as np
import pytest

from jaxcap.layers.noise import categorical, dropout, fold

KEYS = np.arange(64, dtype=np.uint32)  # neighbouring keys are the hardest case for a hash


def kept(keys, shape, name="a"):
    return np.asarray(dropout(np.ones((len(keys), *shape), np.float32), 0.3, keys, name))


def test_dropout_keeps_the_mean_and_drops_its_share():
    values = kept(KEYS, (16, 256))
    assert (values == 0).mean() == pytest.approx(0.3, abs=0.005)
    assert values.mean() == pytest.approx(1, abs=0.01)


def test_masks_are_uncorrelated_along_every_axis_and_between_names_and_steps():
    values = kept(KEYS, (16, 256))
    others = [np.roll(values, 1, axis) for axis in range(3)]
    others += [kept(KEYS, (16, 256), "b"), kept(fold(KEYS, 1), (16, 256))]
    for other in others:
        assert abs(np.corrcoef(values.ravel(), other.ravel())[0, 1]) < 0.01


def test_an_items_mask_depends_on_neither_the_batch_nor_the_padding():
    np.testing.assert_array_equal(kept(KEYS[5:7], (9, 256)), kept(KEYS, (16, 256))[5:7, :9])


def test_samples_follow_the_softmax():
    shares = np.array([0.6, 0.3, 0.1], np.float32)
    draws = categorical(KEYS, np.broadcast_to(np.log(shares), (64, 500, 3)))
    np.testing.assert_allclose(np.bincount(draws.ravel()) / draws.size, shares, atol=0.01)
