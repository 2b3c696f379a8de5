import json
import os
import unicodedata
from collections import Counter
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
import xxhash
from safetensors.numpy import save_file

from jaxcap.config import SPLITS, DataConfig
from jaxcap.data import file_facts
from jaxcap.data.dataset import load_dataset
from jaxcap.errors import UserError


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(name if text is None else text, encoding="utf-8")
    return name


def table(*rows, header="file,caption"):
    write("captions.csv", "\n".join([header, *rows]))


def refuse_broken(clip):
    if clip.path.read_text(encoding="utf-8") == "broken":
        raise UserError(f"{clip.path.name} cannot be decoded.")


def load(captions=("captions.csv",), splits=SPLITS, probe=refuse_broken, need_media=None, **given):
    need_media = "media" in given if need_media is None else need_media
    data = DataConfig(captions=captions, **given)
    return load_dataset(data, cache_dir="cache", need_media=need_media, probe=probe, splits=splits)


def splits_of(dataset):
    return {item.id: item.split for item in dataset.items}


def sizes(dataset):
    counts = Counter(item.split for item in dataset.items)
    return [counts[split] for split in SPLITS]


def test_ids_match_media_as_people_write_them():
    files = {
        "007": "007.mp4",
        "7": "deep/er/7.MOV",
        "a.b": "a.b.jpg",
        "café.jpg": unicodedata.normalize("NFD", "café.jpg"),
        "cats/1": "cats/1.png",
        "dogs\\1.png": "dogs/1.png",
        "img_2.jpg": "IMG_2.JPG",
        "m/top.gif": "top.gif",
    }
    for name in [*files.values(), "007.srt", "._007.mp4", ".trash/007.mp4", "spare.mp4"]:
        write(f"m/{name}")
    Path("m/loop").symlink_to(".")
    table(*(f"{id_},A dog" for id_ in reversed(files)))
    dataset = load(media=("m", "m/cats"))
    assert [item.id for item in dataset.items] == list(files)
    assert [clip.path for clip in dataset.clips] == [Path.cwd() / "m" / f for f in files.values()]
    assert dataset.clips[0].digest == xxhash.xxh3_128_hexdigest(b"m/007.mp4")


def messy_data():
    for name in ("good", "blank", "partly", "twice", "x/twice", "both", "unplaced"):
        write(f"m/{name}.mp4")
    write("m/bad.mp4", "broken")
    write("m/copy.mp4", "m/good.mp4")
    rows = "good,A,test blank,...,val partly,A,val partly,,val twice,A,train both,A,train "
    rows += "both,B,test unplaced,A, bad,A,train copy,A,train absent,A,train"
    table(*rows.split(), header="file,caption,split")


def test_all_problems_come_in_one_message():
    messy_data()
    with pytest.raises(UserError) as error:
        load(media=("m",))
    for part in (
        "no media file (1): absent",
        "several media files (1): twice",
        "unreadable media (1): bad (bad.mp4 cannot be decoded)",
        "empty caption (2): blank (1 of 1), partly (1 of 2)",
        "in two splits (1): both (train and test)",
        "no split, though other items have one (1): unplaced",
        "another split (1): copy (train; good is in test)",
        "data.skip_bad=true",
    ):
        assert part in str(error.value)


def test_skip_bad_goes_on_and_lists_what_it_left_out():
    messy_data()
    dataset = load(media=("m",), skip_bad=True)
    assert [(item.id, item.captions) for item in dataset.items] == [
        ("good", ("A",)),
        ("partly", ("A",)),
    ]
    assert [clip.path.stem for clip in dataset.clips] == ["good", "partly"]
    assert dataset.skipped[0] == ("absent", "train", "no media file")
    assert " ".join(s.id for s in dataset.skipped) == "absent bad blank both copy twice unplaced"


def test_only_the_splits_asked_for_are_checked():
    write("m/a.mp4")
    table("a,A,test", "absent,,train", header="file,caption,split")
    assert splits_of(load(media=("m",), splits=["test"])) == {"a": "test"}


def test_data_with_no_training_split_loads():
    table("a,A,test", header="file,caption,split")
    assert splits_of(load()) == {"a": "test"}


def test_probes_and_digests_are_remembered_until_a_file_changes(monkeypatch):
    monkeypatch.setattr(file_facts, "SETTLE_NS", -(10**9))
    path = Path(write("m/a.mp4", "before"))
    table("a,A")
    probed = []
    first, second = (load(media=("m",), probe=probed.append).clips for _ in range(2))
    assert first == second == probed

    old = path.stat()
    while path.stat().st_ctime_ns == old.st_ctime_ns:  # same size and mtime: only ctime tells
        path.write_text("broken")
        os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    for _ in range(2):
        with pytest.raises(UserError, match="unreadable"):
            load(media=("m",))


def test_hashed_split_moves_nothing_when_items_and_copies_are_added():
    names = [write(f"m/{i}.mp4") for i in range(200)]
    table(*(f"{name},A" for name in names))
    before = load(media=("m",))
    assert sizes(before) == pytest.approx([160, 20, 20], abs=12)

    copies = {name: write(name.replace("m/", "m/-copy"), name) for name in names[:50]}
    new = [write(f"m/new{i}.mp4") for i in range(50)]
    table(*(f"{name},A" for name in [*new, *copies.values(), *names]))
    after = splits_of(load(media=("m",)))
    assert splits_of(before).items() <= after.items()
    assert all(after[name] == after[copy] for name, copy in copies.items())
    assert splits_of(load(media=("m",), need_media=False)) == after


@pytest.mark.parametrize("settings", [{}, {"media": ("m",)}])
def test_groups_and_segments_share_a_hashed_split(settings):
    rows = [f"{write(f'm/g{i}-{j}.mp4')},A,g{i},," for i in range(40) for j in range(3)]
    rows += [f"{write(f'm/s{i}.mp4')},A,,{j},{j + 1}" for i in range(40) for j in range(3)]
    table(*rows, header="file,caption,group,start,end")
    items = load(**settings).items
    assert len(items) == 240
    assert len({(item.group or item.names[0], item.split) for item in items}) == 80
    assert {item.split for item in items} == {*SPLITS}


def test_missing_validation_comes_from_train(caplog):
    rows = (f"{i},A,{'train' if i < 200 else 'test'}" for i in range(230))
    table(*rows, header="id,caption,split")
    with caplog.at_level("INFO"):
        train, validation, test = sizes(load())
    assert (train + validation, test) == (200, 30) and 10 <= validation <= 30
    assert "no validation split" in caplog.text


def test_split_lists_override_the_files_and_choose_a_subset():
    write("youtube_mapping.txt", "".join(f"clip{i} vid{i}\n" for i in range(5)))
    captions = (write("sents_train_lc.txt", "".join(f"vid{i}\ta dog\n" for i in range(5))),)
    lists = {
        "train": write("a.txt", "id\nvid0\n"),
        "validation": write("b.txt", "clip1.avi\r\n"),
        "test": write("c.txt", "clip2"),
    }
    assert [*splits_of(load(captions, split_lists=lists)).values()] == [*SPLITS]
    write("c.txt", "vid0\ntypo\n")
    with pytest.raises(UserError, match=r"(?s)no caption \(1\): typo.*two splits \(1\): vid0"):
        load(captions, split_lists=lists)


MSVD = [f"{start}{i:09}A_1_5" for start in "-A_a" for i in range(500)][:1970]  # in byte order


def test_standard_msvd_split_follows_byte_order():
    captions = (write("all.txt", "".join(f"{name} a dog\n" for name in reversed(MSVD))),)
    found = splits_of(load(captions, standard_split="msvd"))
    assert [found[n] for n in MSVD] == ["train"] * 1200 + ["validation"] * 100 + ["test"] * 670


def test_the_msvd_archive_tells_which_clips_count_and_their_numbers():
    np.savez("clips.npz", **{f"{name}.avi": [float(i)] for i, name in enumerate(MSVD)})
    given = {"standard_split": "msvd", "features": {"appearance": "clips.npz"}}
    corpus = (write("all.txt", "".join(f"{n} a dog\n" for n in ["---lost---A_1_5", *MSVD])),)
    assert [item.id for item in load(corpus, splits=["validation"], **given).items] == MSVD[
        1200:1300
    ]
    with pytest.raises(UserError, match="1,200/100/670"):
        load(corpus, standard_split="msvd")
    numbered = (write("sents.txt", "".join(f"vid{i + 1}\ta dog\n" for i in range(1970))),)
    dataset = load(numbered, splits=["test"], **given)
    assert (dataset.items[0].id, dataset.features["appearance"][0].item()) == ("vid1301", 1300)


def test_standard_msrvtt_split_goes_by_number_or_stops():
    sentences = [{"video_id": f"video{i}", "caption": "a dog"} for i in range(10_000)]
    captions = (write("all.json", json.dumps({"sentences": sentences})),)
    found = splits_of(load(captions, standard_split="msrvtt"))
    edges = [found[f"video{i}"] for i in (6512, 6513, 7009, 7010)]
    assert edges == ["train", "validation", "validation", "test"]
    write("all.json", json.dumps({"sentences": sentences[:7010]}))
    with pytest.raises(UserError, match=r"gives 6,513/497/0.*test_videodatainfo"):
        load(captions, standard_split="msrvtt")
    with pytest.raises(UserError, match="Karpathy"):
        load(captions, standard_split="coco")


ARRAYS = {"a.avi": np.arange(6.0).reshape(2, 3), "b": np.ones(3)}


def save_features(form):
    Path("f").mkdir()
    if form == "npy":
        for name, array in ARRAYS.items():
            np.save(f"f/{name}.npy", array)
    elif form == "npz each":
        for name, array in ARRAYS.items():
            np.savez(f"f/{name}.npz", feat=array, boxes=np.zeros(4))
    elif form == "npz":
        np.savez("f/all.npz", **ARRAYS)
    elif form == "safetensors":
        save_file({k: v.astype(ml_dtypes.bfloat16) for k, v in ARRAYS.items()}, "f/all.safetensors")
    else:
        with h5py.File("f/all.h5", "w") as file:
            file["a.avi"], file["b/features"] = ARRAYS.values()
    return "f" if form in ("npy", "npz each") else f"f/all.{form}"


@pytest.mark.parametrize("form", ["npy", "npz each", "npz", "safetensors", "h5"])
def test_outside_features_in_every_form(form):
    table("b.mp4,A", "a,A")
    features = load(features={"motion": save_features(form)}).features["motion"]
    assert [features[i].tolist() for i in range(2)] == [[[0, 1, 2], [3, 4, 5]], [[1, 1, 1]]]
    assert features[0].dtype == np.float32


def test_feature_key_follows_the_content_and_not_the_place():
    table("a,A", "b,A")
    np.savez("same.npz", **ARRAYS)
    np.savez("other.npz", **ARRAYS | {"b": np.zeros(3)})
    streams = {"x": save_features("npy"), "y": "same.npz", "z": "other.npz"}
    x, y, z = (stream.key for stream in load(features=streams).features.values())
    assert x == y != z


class Trap:
    def __reduce__(self):
        return (Path("unpickled").touch, ())


def test_bad_features_are_all_reported_and_never_unpickled():
    save_features("npy")
    np.save("f/wide.npy", np.ones((2, 4)))
    np.save("f/nan.npy", np.array([1, np.nan, 1]))
    np.save("f/empty.npy", np.ones((0, 3)))
    np.save("f/pickled.npy", np.array([Trap()]))
    for name in ("cut.npy", "cut2.npz", "cut3.h5", "cut4.safetensors"):
        write(f"f/{name}", "PK\3\4")
    ids = ["a", "b", "wide", "nan", "empty", "pickled", "cut", "cut2", "cut3", "cut4", "absent"]
    table(*(f"{id_},A" for id_ in ids))
    reasons = {s.id: s.reason for s in load(features={"x": "f"}, skip_bad=True).skipped}
    assert {*reasons} == {*ids[2:]}
    assert "wrong width" in reasons["wide"] and "non-finite" in reasons["nan"]
    assert "pickles are never loaded" in reasons["pickled"]
    assert not Path("unpickled").exists()


def test_real_msvd_loads_whole_and_as_twelve_clips(real_data):
    captions = tuple(map(str, real_data.glob("msvd/sents_*.txt")))
    assert sizes(load(captions, standard_split="msvd")) == [1200, 100, 670]
    names = sorted(path.name for path in real_data.glob("msvd/clips/*"))
    lists = {s: write(f"{s}.txt", "\n".join(names[i::3])) for i, s in enumerate(SPLITS)}
    media = (str(real_data / "msvd/clips"),)
    assert sizes(load(captions, split_lists=lists, media=media, probe=print)) == [4, 4, 4]
