import importlib.util
import io
import socket
import sys

import numpy as np
import pytest
from PIL import Image

from jaxcap.config import DataConfig
from jaxcap.data.captions import read_captions
from jaxcap.data.dataset import load_dataset
from jaxcap.errors import UserError

tfds = pytest.importorskip("tensorflow_datasets")


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("tests have no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert not attempts


def build(root, features, splits):
    """Writes a prepared data set directly, since TFDS's own preparation asks a cloud bucket."""
    from array_record.python.array_record_module import ArrayRecordWriter

    folder = root / "toy" / "1.0.0"
    folder.mkdir(parents=True)
    features = tfds.features.FeaturesDict(features)
    for split, examples in splits.items():
        writer = ArrayRecordWriter(
            f"{folder}/toy-{split}.array_record-00000-of-00001", "group_size:1"
        )
        for example in examples:
            writer.write(features.serialize_example(example))
        writer.close()
    infos = [tfds.core.SplitInfo(split, [len(rows)], 0) for split, rows in splits.items()]
    tfds.folder_dataset.write_metadata(
        data_dir=folder, features=features, split_infos=infos, check_data=False
    )
    return DataConfig(captions=("tfds:toy",), tfds_dir=str(root))


def png(colour):
    Image.new("RGB", (4, 4), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_images_and_captions_come_through_as_files(tmp_path):
    features = {
        "image": tfds.features.Image(),
        "image/filename": tfds.features.Text(),
        "image/id": tfds.features.Scalar(np.int64),
        "captions": tfds.features.Sequence(
            {"id": tfds.features.Scalar(np.int64), "text": tfds.features.Text()}
        ),
    }

    def example(id_, colour):
        captions = [{"id": 0, "text": colour}, {"id": 1, "text": "un carré"}]
        names = {"image/filename": f"{colour}.png", "image/id": id_}
        return {"image": io.BytesIO(png(colour)), "captions": captions} | names

    splits = {"restval": [example(1, "red")], "val": [example(2, "blue"), example(3, "green")]}
    data = build(tmp_path, features, splits)
    for _ in range(2):  # the second time from the cache
        dataset = load_dataset(data, cache_dir=tmp_path / "cache", need_media=True, probe=print)
        assert [(item.id, item.split, item.captions) for item in dataset.items] == [
            (1, "train", ("red", "un carré")),
            (2, "validation", ("blue", "un carré")),
            (3, "validation", ("green", "un carré")),
        ]
        assert [c.path.read_bytes() for c in dataset.clips] == [*map(png, ["red", "blue", "green"])]
    assert importlib.util.find_spec("tensorflow") or "tensorflow" not in sys.modules


def test_videos_stored_as_bytes_need_no_id(tmp_path):
    features = {
        "video": tfds.features.Tensor(shape=(), dtype=np.object_),
        "text": tfds.features.Text(),
    }
    examples = [{"video": b"\xff\x00clip%d\x00" % i, "text": f"clip {i}"} for i in range(3)]
    data = build(tmp_path, features, {"train": examples})
    assert [item.split for item in read_captions(data.captions, data)] == [None] * 3
    dataset = load_dataset(data, cache_dir=tmp_path / "cache", need_media=True, probe=print)
    assert {
        i.captions[0]: c.path.read_bytes()
        for i, c in zip(dataset.items, dataset.clips, strict=True)
    } == {example["text"]: example["video"] for example in examples}


def test_a_data_set_that_is_not_prepared_is_refused(tmp_path):
    with pytest.raises(UserError, match="not a prepared data set"):
        read_captions(["tfds:absent"], DataConfig(tfds_dir=str(tmp_path)))
    with pytest.raises(UserError, match="is not a folder"):
        read_captions(["tfds:absent"], DataConfig(tfds_dir=str(tmp_path / "nowhere")))
