"""The limits on a caption file, and its text."""

from pathlib import Path

from jaxcap.errors import UserError

MAX_FILE_BYTES = 512 * 2**20  # COCO's largest caption file has about 150 MB
MAX_CAPTION_LENGTH = 10_000  # characters


def check_size(path: Path, size: int) -> None:
    """Refuses a file that holds, or unpacks to, more than the limit."""
    if size > MAX_FILE_BYTES:
        raise UserError(
            f"{path} holds {size / 2**20:,.0f} MB, over the limit of {MAX_FILE_BYTES // 2**20} MB "
            "for one caption file. Remove the columns that are not needed, or divide it."
        )


def read_text(path: Path) -> str:
    """The text of a UTF-8 file, without a byte-order mark and with every line ending as LF."""
    cure = 'Save it as UTF-8 (in Excel, "CSV UTF-8" or .xlsx).'
    try:
        check_size(path, path.stat().st_size)
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: the file is not UTF-8 text. {cure}") from None
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text: it holds zero bytes. {cure}")
    return text
