import numpy as np
import pytest

from jaxcap.config_files import load_config
from jaxcap.errors import UserError
from jaxcap.layers.linear import Init
from jaxcap.models.mrnet import Tagger, TaggerConfig, resize
from jaxcap.objectives.tags import tag_labels, tag_scores
from tests.toys import toy_system


@pytest.mark.parametrize(("inputs", "outputs"), [(12, 4), (13, 5), (5, 13), (7, 7)])
def test_the_reference_is_adaptive_average_pooling(inputs, outputs):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).normal(size=(3, inputs)).astype(np.float32)
    expected = torch.nn.functional.adaptive_avg_pool1d(torch.from_numpy(x), outputs)
    np.testing.assert_allclose(resize(x, outputs), expected, atol=1e-6)


def test_a_reference_comes_from_the_original_input_and_a_residual_from_the_layers():
    v = np.array([[-4, 2, 6, 8]], np.float32)

    def with_zero_weights(**settings):
        return Tagger(TaggerConfig(width=4, **settings), 4, 2, Init(None))(v, None).tolist()

    assert with_zero_weights(references=3) == [[-1, 7]]
    assert with_zero_weights(references=3, shortcut="residual") == [[1, 7]]  # after a ReLU
    assert with_zero_weights(references=2) == [[0, 0]]
    assert with_zero_weights(references=2, depth=1) == [[-1, 7]]


def test_tags_are_frequent_content_words_and_a_clip_has_those_of_any_caption():
    system, _, captions = toy_system("mrnet", "model.tagger.tags=4")
    tags = system.build(None).tags
    assert system.vocabulary.decode(tags) == ["circle", "moves", "square", "blue"]
    labels = tag_labels(tags, captions.by_item())
    assert labels[0].tolist() == [True, True, False, False]  # the red circle
    assert labels[5].tolist() == [False, True, True, True]  # the blue square


def test_a_tag_file_becomes_part_of_the_settings(tmp_path):
    (tmp_path / "tags.txt").write_bytes(b"\xef\xbb\xbfRed\r\n\r\nzebra \r\nred\r\n")
    override = f"model.tagger.file={tmp_path / 'tags.txt'}"
    assert load_config("msvd/mrnet", [override]).model["tagger"]["words"] == ["red", "zebra"]
    with pytest.raises(UserError, match="not in the training vocabulary: zebra"):
        toy_system("mrnet", override)


def test_mean_average_precision_leaves_out_tags_that_no_item_has():
    logits = np.array([[3, 1, -1], [2, -1, -1], [-1, -2, -1]], float)
    labels = np.array([[1, 0, 0], [0, 1, 0], [1, 0, 0]])
    scores = tag_scores({"logits": logits, "labels": labels})
    assert scores["tag_map"] == pytest.approx(((1 + 2 / 3) / 2 + 1 / 2) / 2)
    assert scores["tag_accuracy"] == pytest.approx(5 / 9)
