import pytest

from jaxcap.data.word_vectors import read_word_vectors
from jaxcap.errors import UserError


def read(tmp_path, content):
    (tmp_path / "glove.txt").write_bytes(content)
    vectors = read_word_vectors(tmp_path / "glove.txt", {"cat": 4, "at": 5}, 2)
    return {token: vector.tolist() for token, vector in vectors.items()}


def test_it_reads_known_words_and_passes_over_phrases_and_a_header(tmp_path):
    content = b"\xef\xbb\xbf4 2\r\nat name@x 9 9\r\n\r\ncat 1 -2e0 \r\ndog 3 4\r\nat\t0.5\t0\r\n"
    assert read(tmp_path, content) == {4: [1, -2], 5: [0.5, 0]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"cat 1 2 3\n", "line 1: the vector has 3 numbers, but model.word_width is 2"),
        (b"dog 1 2\ncat 1,5 2,5\n", "line 2: expected a word and 2 numbers"),
        (b"cat nan 1\n", "not finite"),
        (b"dog 1 2\n", "none of the vocabulary"),
        (b"\xff\xfec\x00", "not UTF-8"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)
