import csv
import html
import json
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcap import UserError
from jaxcap.clip import Clip
from jaxcap.inference.captioning import windows
from jaxcap.inference.formats import format_of, json_line, text_line
from jaxcap.inference.output_file import claim_output

CLIPS = windows(Path("a.mp4"), 3.0, 1.0)
TEXT = st.text(
    st.characters() | st.sampled_from('\n\r\t\x85\u2028\udce9"=+-@,;<>&{\\ '), min_size=1
)


def write(path, clips=CLIPS, job="job", failing=()):
    """Does what is left, as the command would, and returns the clips that were left."""
    with claim_output(path, format_of(path, True)) as file:
        left = file.resume(job, clips, {str(clip.path): (1,) for clip in clips})
        for clip in left:
            if clip not in failing:
                file.add(clip, {"caption": f"é {clip.start}"})
    return left


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".vtt", ".srt"])
def test_a_kill_at_any_point_resumes_to_the_same_file(tmp_path, suffix):
    path, journal = tmp_path / f"out{suffix}", tmp_path / f".out{suffix}.jaxcap-journal"
    write(path, failing=CLIPS[2:])
    early, early_journal = path.read_bytes(), journal.read_bytes()
    write(path)
    whole, whole_journal = path.read_bytes(), journal.read_bytes()
    in_journal = [(early, whole_journal[:n]) for n in range(len(early_journal), len(whole_journal))]
    in_file = [(whole[:n], whole_journal) for n in range(len(whole))]
    for left, states in ((CLIPS[2:], in_journal[::7]), ([], in_file[::3])):
        for text, journal_text in states:
            path.write_bytes(text)
            journal.write_bytes(journal_text)
            assert write(path) == left
            assert path.read_bytes() == whole


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(b"1.0", b"1.5"),
        lambda text: text + b"my note",
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
    ],
)
@pytest.mark.parametrize("job", ["job", "other job"])
def test_an_edited_file_is_left_alone(tmp_path, edit, job):
    write(path := tmp_path / "out.csv")
    path.write_bytes(edited := edit(path.read_bytes()))
    with pytest.raises(UserError, match="has been edited"):
        write(path, job=job)
    assert path.read_bytes() == edited


def test_someone_elses_file_is_left_alone(tmp_path):
    (path := tmp_path / "out.csv").write_text("path,start,end,caption\n")
    with pytest.raises(UserError, match="to show that jaxcap wrote it"):
        write(path)
    assert path.read_text() == "path,start,end,caption\n"


def test_a_deleted_file_is_made_again(tmp_path):
    write(path := tmp_path / "out.csv")
    path.unlink()
    assert write(path) == CLIPS


def test_the_captions_of_other_files_are_never_dropped(tmp_path):
    other = windows(Path("b.mp4"), 2, 1)
    write(path := tmp_path / "out.jsonl")
    write(path, other)
    with pytest.raises(UserError, match=r"would lose its captions of a\.mp4"):
        write(path, other, job="other job")
    assert len(path.read_text("utf-8").splitlines()) == 5
    write(path := tmp_path / "out.vtt")
    with pytest.raises(UserError, match="would lose"):
        write(path, other)


def test_subtitles_stay_in_order_after_a_failure(tmp_path):
    write(tmp_path / "clean.srt")
    write(tmp_path / "out.srt", failing=CLIPS[1:2])
    assert write(tmp_path / "out.srt") == CLIPS[1:]
    assert (tmp_path / "out.srt").read_bytes() == (tmp_path / "clean.srt").read_bytes()


def test_two_commands_cannot_share_a_file(tmp_path):
    path = tmp_path / "out.csv"
    with claim_output(path, format_of(path, True)), pytest.raises(UserError, match="another"):
        write(path)


@given(TEXT, TEXT)
def test_a_row_is_one_line_and_never_a_formula(name, caption):
    clip = Clip(Path(name))
    row = format_of(Path("a.csv"), False).render(clip, {"caption": caption}, 1)
    for line in (row, text_line(clip, {"caption": caption}), json_line(clip, {"caption": caption})):
        assert len(line.encode().decode().splitlines()) == 1
    assert text_line(clip, {"caption": caption}).count("\t") == 1
    assert json.loads(json_line(clip, {"caption": caption})) == {
        "path": str(clip.path),
        "caption": caption,
    }
    (cells,) = csv.reader([row])
    assert len(cells) == 2
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


def test_subtitles_show_a_caption_as_text():
    clip, caption = Clip(Path("a.mp4"), 59.9996, 3661.5), r"<b>r&b --> {\an8}"
    vtt = format_of(Path("a.vtt"), True).render(clip, {"caption": caption}, 7)
    assert vtt == "00:01:00.000 --> 01:01:01.500\n&lt;b&gt;r&amp;b --&gt; {\\an8}\n\n"
    assert html.unescape(vtt.split("\n")[1]) == caption
    number, times, text, *_ = (
        format_of(Path("a.srt"), True).render(clip, {"caption": caption}, 7).split("\n")
    )
    assert (number, times) == ("7", "00:01:00,000 --> 01:01:01,500")
    assert "r&b" in text
    assert not set(text) & set("<>{}\\")


@given(st.floats(0.01, 500), st.floats(0.1, 1000) | st.just(float("inf")))
def test_windows_cover_a_video_without_slivers(length, window):
    clips = windows(Path("a.mp4"), length, window)
    assert (clips[0].start, clips[-1].end) == (0, round(length, 3))
    assert all(first.end == second.start for first, second in pairwise(clips))
    for clip in clips:
        assert min(length, window / 2) - 0.002 <= clip.end - clip.start <= 1.5 * window + 0.002
