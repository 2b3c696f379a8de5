import json
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcap.data.captions import Item, read_captions
from jaxcap.errors import UserError


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


LAYOUTS = [
    (
        "captions_val2017.json",
        {
            "images": [{"id": 42, "file_name": "042.jpg"}, {"id": 1, "file_name": "bare.jpg"}],
            "annotations": [
                {"image_id": 42, "caption": " A\n"},
                {"image_id": "42", "caption": "B"},
            ],
        },
        Item(42, (" A\n", "B"), ("042.jpg",), "validation"),
    ),
    (
        "dataset_coco.json",
        {
            "images": [
                {"cocoid": 9, "filename": "x.jpg", "split": "restval", "sentences": [{"raw": "A"}]}
            ]
        },
        Item(9, ("A",), ("x.jpg", "000000000009.jpg"), "train"),
    ),
    (
        "videodatainfo.json",
        {
            "videos": [{"video_id": "video1", "split": "validate", "url": "u", "start time": 5}],
            "sentences": [{"video_id": "video1", "caption": "A"}] * 2,
        },
        Item("video1", ("A", "A"), (), "validation", "u"),
    ),
    (
        "msrvtt.json",
        [{"video_id": "v1", "video": "v1.mp4", "caption": ["A"], "url": "u", "start time": 5}],
        Item("v1", ("A",), ("v1.mp4",)),
    ),
    (
        "vatex_training_v1.0.json",
        [{"videoID": "a_b_000001_000011", "enCap": ["A", "B"], "chCap": ["狗"]}],
        Item("a_b_000001_000011", ("A", "B"), (), "train", "a_b"),
    ),
    ("labels.json", [{"id": "a.avi", "caption": ["A", "B"]}], Item("a.avi", ("A", "B"))),
    ("map.json", '{"007": ["A", {"caption": "B"}], "007": "C"}', Item("007", ("A", "B", "C"))),
    (
        "metadata.jsonl",
        '{"file_name": "a.png", "text": "A"}\n\n{"text": "B", "file_name": "a.png"}\n',
        Item("a.png", ("A", "B")),
    ),
    (
        "results.token",
        "a 1.jpg#0\tA .\na 1.jpg#1\tB\u2028C\n",
        Item("a 1.jpg", ("A .", "B\u2028C")),
    ),
    ("saved.txt", 'a1\t"A, ""B"""\r\na1\t"C"\r\n', Item("a1", ('A, "B"', '"C"'))),
    ("plain.tsv", "a.jpg\tA\n", Item("a.jpg", ("A",))),
    ("captions.txt", "image,caption\na.jpg,A dog\n", Item("a.jpg", ("A dog",))),
    (
        "AllVideoDescriptions.txt",
        "# A corpus\n#\n\n-aaaaaaaaaA_1_5 a dog runs\n",
        Item("-aaaaaaaaaA_1_5", ("a dog runs",), group="-aaaaaaaaaA"),
    ),
    ("sents_val_lc_nopunc.txt", "vid1\ta dog\n", Item("vid1", ("a dog",), split="validation")),
]


@pytest.mark.parametrize(("name", "content", "item"), LAYOUTS, ids=[row[0] for row in LAYOUTS])
def test_layout(write, name, content, item):
    assert read_captions([write(name, content)]) == [item]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"annotations":\n[{"image_id": 1,}]}', "not valid JSON: line 2"),
        ("a.json", {"annotations": [{"image_id": 1, "bbox": []}]}, r"`caption`.*annotations\[0\]"),
        ("a.json", {"images": [{"id": 1}]}, "no `annotations`"),
        ("a.json", {"info": {"year": 2016}}, "'info' holds no captions"),
        ("a.json", [{"id": 1.5, "caption": "A"}], "record 1: the id 1.5"),
        ("a.json", [{"id": 1, "caption": [["a", "dog"]]}], "record 1: Expected `str`"),
        ("a.txt", "Some notes about the data\n", "line 1"),
        ("a.txt", "a.jpg,A dog runs\n", "line 1.*no header"),
        ("a.txt", "a1\tA man and\n2 dogs run\n", "line 2"),
        ("a.txt", "A dog runs\ta.jpg\n", "line 1"),
        ("a.tsv", "asset\tsummary\na.jpg\tA dog\n", "no header"),
        ("a.pkl", "", "not read"),
    ],
)
def test_unknown_layout_is_refused(write, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_captions([write(name, content)])


def test_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"Cannot read .*absent\.csv"):
        read_captions([tmp_path / "absent.csv"])


@given(st.lists(st.tuples(st.sampled_from([7, "7", "007", "é"]), st.text()), min_size=1))
def test_json_captions_stay_unchanged_with_their_ids(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "rows.json"
    path.write_text(json.dumps([{"image_id": id_, "caption": text} for id_, text in rows]))
    assert {item.key: item.captions for item in read_captions([path])} == {
        str(id_): tuple(text for other, text in rows if str(other) == str(id_)) for id_, _ in rows
    }


def test_files_beside_the_captions_give_names_and_splits(write):
    write("youtube_mapping.txt", "-aaaaaaaaaA_1_5 vid1\r\n")
    (clip,) = read_captions([write("sents_train_lc.txt", "vid1\ta dog\n")])
    assert (clip.names, clip.group) == (("-aaaaaaaaaA_1_5",), "-aaaaaaaaaA")
    write("Flickr_8k.devImages.txt", "a.jpg\n")
    items = read_captions([write("Flickr8k.token.txt", "a.jpg#0\tA\nb.jpg#0\tB\n")])
    assert [(item.split, item.unlisted) for item in items] == [("validation", False), (None, True)]


def test_a_plain_file_name_gives_a_split_only_among_several(write):
    train, test = write("train.csv", "id,text\na,A\n"), write("my_test.csv", "id,text\nb,B\n")
    assert [item.split for item in read_captions([train, test])] == ["train", "test"]
    assert read_captions([test])[0].split is None


def test_reading_imports_no_heavy_library(write):
    code = (
        "import sys; from jaxcap.data.captions import read_captions; read_captions(sys.argv[1:]); "
        "assert not {'jax', 'numpy', 'h5py', 'grain', 'python_calamine'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, write("a.csv", "id,text\na,A\n")], check=True)


@pytest.mark.parametrize(
    ("name", "splits", "captions"),
    [
        ("coco/captions_val2017.json", {"validation": 20}, 100),
        (
            "flickr8k/Flickr8k.token.txt",
            {"train": 6000, "validation": 1000, "test": 1000, None: 92},
            40460,
        ),
        ("formats/AllVideoDescriptions_head_rebuilt.txt", {None: 8}, 246),
        ("formats/MSRVTT_JSFUSION_test.csv", {"test": 1000}, 1000),
        ("formats/flickr30k_results_transcribed.csv", {None: 4}, 16),
        ("formats/kaggle_flickr8k_captions.txt", {None: 100}, 500),
        (
            "formats/karpathy_dataset_flickr8k_cut_rebuilt.json",
            {"train": 200, "validation": 50, "test": 50},
            1500,
        ),
        ("formats/mlds_testing_label.json", {None: 100}, 1674),
        ("formats/msvd_video_corpus_val_pandas_index.csv", {None: 100}, 4291),
        ("formats/vatex_5clips.json", {None: 5}, 50),
        ("msrvtt900/videodatainfo.json", {"train": 700, "validation": 100, "test": 100}, 18000),
        ("msvd/sents_test_lc_nopunc.txt", {"test": 670}, 27763),
    ],
)
def test_published_files_have_the_right_counts(real_data, name, splits, captions):
    items = read_captions([real_data / name])
    assert Counter(item.split for item in items) == splits
    assert sum(len(item.captions) for item in items) == captions
