import csv
import datetime
import io
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcap.config import DataConfig
from jaxcap.data import text_file
from jaxcap.data.captions import read_captions
from jaxcap.data.table import parse_seconds
from jaxcap.errors import UserError

CLEAN = 'file,caption\n007,"A dog, wet"\nNA,Un café\n-7,A cat\n-7,A cat\n'
EXPECTED = {"007": ("A dog, wet",), "NA": ("Un café",), "-7": ("A cat", "A cat")}
ROWS = list(csv.reader(io.StringIO(CLEAN)))


@pytest.fixture
def read(tmp_path):
    def read(content, name="captions.csv", **settings):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_captions([path], DataConfig(**settings))

    return read


@pytest.fixture
def read_book(read):
    def read_book(merge=(), **sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
            for cells in merge:
                sheet.merge_cells(cells)
        book.save(saved := io.BytesIO())
        return read(saved.getvalue(), "captions.xlsx")

    return read_book


def captions(items):
    return {item.id: item.captions for item in items}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("file,caption", " File Name , CAPTION "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n,\n\n"),
        CLEAN.replace("NA,", "file,caption\nNA,"),
        "Holiday clips, 2024\n\n" + CLEAN + "Total,\n",
        "sep=;\nfile;caption\n007;A dog, wet\nNA;Un café\n-7;A cat\n-7;A cat",
        "caption\tvideo\nA dog, wet\t007\nUn café\tNA\nA cat\t-7\nA cat\t-7\n",
        'file, caption\n007, "A dog, wet" \nNA, Un café\n-7, A cat\n-7, A cat\n',
        ',id,file,caption,comment\n0,1,007,"A dog, wet",x\n'
        "1,2,NA,Un café\n2,3,-7,A cat,\n3,4,-7,A cat,",
        'image,caption 1,caption 2\n007,"A dog, wet",\nNA,,Un café\n-7,A cat,A cat\n',
    ],
)
def test_saved_forms_give_the_clean_result(read, text):
    assert captions(read(text)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,caption\na1,A dog, wet\n", "line 2.*unquoted ','"),
        ("file,caption,notes\na1,A cat,\na2,A dog, wet,\n", "line 3.*unquoted"),
        ("file,caption,notes\na1,A cat\na2,A dog, wet\n", "line 3.*unquoted"),
        ("file,caption,\na1,A dog, wet\n", "line 2.*no name"),
        ('file,caption\na1,"A dog\na2,A cat\n', "line 2.*quote is not closed"),
        ('file,caption\na1,"A dog\na2,A cat"\n', "line 2.*quote is not closed"),
        ("file,caption\na1;A dog\n", "line 2.*1 of the header's 2"),
        ("file,caption\na1,A dog\n,A cat\n", "line 3.*no id"),
        ("file,caption\n1.23457E+11,A dog\n", "line 2.*spreadsheet"),
        ("file,caption\n#NAME?,A dog\n", "line 2.*spreadsheet"),
        ("file,caption\na1,\"['A dog', 'A cat']\"\n", "line 2.*is a list"),
        ("video,image,caption\na,b,A dog\n", "ambiguous.*data.id_column"),
        ("file,text,description\na,b,A dog\n", "ambiguous.*data.caption_columns"),
        ("video_id,file,caption\nv,a,A dog\nv,b,A cat\n", "several files: a, b"),
        ("a1.mp4,A dog\n", "no header"),
        ("file,caption\n", "no captions"),
        ("file,caption,split\na,A dog,later\n", "line 2.*not a split"),
        ("file,caption,start,end\na,A dog,5,2\n", "line 2.*not after"),
        ("file,caption,start_ms,end_ms\na,A dog,0,2000\n", "in seconds"),
        ('file,caption,end\na,A dog,"1,500"\n', "ambiguous"),
        (CLEAN.encode("cp1252"), "line 3.*not UTF-8.*Save it as UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        pytest.param("file,caption\na," + "x" * 10_001, "limit of 10,000", id="long"),
        pytest.param("file,caption\na," + "x" * 200_000, "limit of 10,000", id="very long"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(read, text, message):
    with pytest.raises(UserError, match=f"captions.csv.*{message}"):
        read(text)


def test_settings_choose_the_columns(read):
    text = "video,image,en,fr\na,b,A dog,Un chien\n"
    items = read(text, id_column="Image", caption_columns=("fr",))
    assert captions(items) == {"b": ("Un chien",)}


def test_quotes_are_text_in_a_tsv_that_quotes_nothing(read):
    items = read('file\tcaption\na1\t"Stop" says a sign\na2\t"Go\n', "captions.tsv")
    assert captions(items) == {"a1": ('"Stop" says a sign',), "a2": ('"Go',)}


def test_segments_of_one_file_are_separate_items(read):
    text = "file,start,end,caption\na,0,1.5,One\na,0:00,1.50,Two\na,1:02,63,Three\nb,2,,Four\n"
    assert [(i.id, i.spellings[0], i.start, i.end, i.captions) for i in read(text)] == [
        ("a@0-1.5", "a", 0, 1.5, ("One", "Two")),
        ("a@62-63", "a", 62, 63, ("Three",)),
        ("b", "b", 2, None, ("Four",)),
    ]


def test_msvd_table_names_clips_and_keeps_one_language(read):
    text = (
        ",VideoID,Start,End,WorkerID,Source,AnnotationTime,Language,Description\n"
        '0,abc,1,5,9,clean,3,English,"A dog\ufeff runs.\r\nThen, it sits."\n'
        "1,abc,1.0,5.0,9,clean,3,English,A dog\n"
        "2,abc,1,5,9,clean,3,German,Ein Hund\n"
        "3,abc,1,5,9,clean,3,English,\n"
    )
    (item,) = read(text)
    assert (item.id, item.group, item.start) == ("abc_1_5", "abc", None)
    assert item.captions == ("A dog\ufeff runs.\nThen, it sits.", "A dog")
    assert captions(read(text, language="de")) == {"abc_1_5": ("Ein Hund",)}


def test_flickr30k_row_without_its_bar_is_recovered(read):
    text = "image_name| comment_number| comment\n1.jpg| 0| A dog , wet\n2.jpg| 4   A cat sits .\n"
    assert captions(read(text)) == {"1.jpg": ("A dog , wet",), "2.jpg": ("A cat sits .",)}


@given(
    rows=st.lists(
        st.tuples(
            st.text("07aé-_ .", min_size=1).map(str.strip).filter(bool),
            st.text("aé ,;|\t\n\"'\x1c\u2028", min_size=1).map(str.strip).filter(bool),
        ),
        min_size=1,
    ),
    separator=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_writes_is_read_back(tmp_path_factory, rows, separator, quoting):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([("id", "text"), *rows])
    expected = {id_: tuple(text for other, text in rows if other == id_) for id_, _ in rows}
    assert captions(read_captions([path])) == expected


@given(
    header=st.sampled_from(["", "file,caption\n", "caption;id;start;end\n", "id\ttext\tsplit\n"]),
    body=st.text('a1,;\t\n" :#{}[]', max_size=40),
    suffix=st.sampled_from([".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx"]),
)
def test_any_text_gives_items_or_a_message(tmp_path_factory, header, body, suffix):
    path = tmp_path_factory.getbasetemp() / f"any{suffix}"
    path.write_text(header + body)
    try:
        assert all(item.key and item.captions for item in read_captions([path]))
    except UserError as error:
        assert path.name in str(error)


@given(st.integers(0, 10**8))
def test_clock_times_and_seconds_agree(ms):
    clock = f"{ms // 3_600_000}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02},{ms % 1000:03}"
    assert parse_seconds(clock) == parse_seconds(str(ms / 1000)) == ms / 1000


def test_workbook_gives_the_clean_result(read_book):
    rows = [["Holiday"], [], *([None, *row] for row in ROWS)]
    rows[-2][1] = rows[-1][1] = -7
    assert captions(read_book(notes=[["Read me"]], clips=rows)) == EXPECTED


def test_merged_cells_hold_for_all_their_rows_and_caption_columns(read_book):
    rows = [["file", "captions", None], ["a", "One", "Two"], [None, "Three", None]]
    assert captions(read_book(["A2:A3", "B1:C1"], clips=rows)) == {"a": ("One", "Two", "Three")}


def test_several_sheets_must_be_named_for_splits(read_book):
    other = [ROWS[0], ["b", "A bird"]]
    assert [item.split for item in read_book(Train=ROWS, Test=other)] == ["train"] * 3 + ["test"]
    with pytest.raises(UserError, match="several sheets: 'old', 'new'"):
        read_book(old=ROWS, new=other)


@pytest.mark.parametrize("id_", [datetime.date(2024, 3, 1), 1.1, 12345678901234567890, "#NAME?"])
def test_an_id_that_excel_converted_is_refused(read_book, id_):
    with pytest.raises(UserError, match=r"row 2.*Format the column as Text"):
        read_book(clips=[ROWS[0], [id_, "A dog"]])


def test_clock_cells_are_read_unless_they_may_be_minutes_and_seconds(read_book):
    header = ["file", "caption", "start", "end"]
    (item,) = read_book(clips=[header, ["a", "A dog", 1.5, datetime.time(0, 1, 30)]])
    assert (item.start, item.end) == (1.5, 90)
    with pytest.raises(UserError, match="1:30 is ambiguous"):
        read_book(clips=[header, ["a", "A dog", 0, datetime.time(1, 30)]])


def test_a_far_stray_cell_is_refused_before_the_sheet_is_built(read):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["ZZ100000"] = "x"
    book.save(saved := io.BytesIO())
    with pytest.raises(UserError, match="reaches to ZZ100000"):
        read(saved.getvalue(), "captions.xlsx")


def test_size_limit_counts_a_workbook_unpacked(read, monkeypatch):
    monkeypatch.setattr(text_file, "MAX_FILE_BYTES", 5000)
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 6000)
    for content, name in ((packed.getvalue(), "a.xlsx"), (CLEAN * 200, "a.csv")):
        with pytest.raises(UserError, match="over the limit"):
            read(content, name)
