"""A CSV file, read as spreadsheets and database tools save it."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from lakeferry.model.errors import Refused

MAX_BYTES = 20 << 20
_MOST_PROBLEMS = 20


def header_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().strip('"').lower())


def records(path: Path, is_first: Callable[[list[str]], object]) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with its line, from the first for which `is_first` holds.

    That one also tells the delimiter.
    """
    lines = io.StringIO(_text(path), newline="").readlines()
    firsts = ((n, mark) for n, line in enumerate(lines) for mark in ",;\t|" if is_first(line.split(mark)))
    start, delimiter = next(firsts, (len(lines), ","))
    csv.field_size_limit(MAX_BYTES)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise Refused(f"{path} line {line} has a quote that is unclosed or out of place ({error}).") from error


def refusal(problems: list[str]) -> Refused:
    more = [f"And {len(problems) - _MOST_PROBLEMS} more."] if problems[_MOST_PROBLEMS:] else []
    return Refused("\n".join([*problems[:_MOST_PROBLEMS], *more, "Nothing was changed."]))


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise Refused(f"{path} is larger than {MAX_BYTES >> 20} MB.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = content.removeprefix(codecs.BOM_UTF8).count(b"\n", 0, error.start) + 1
        raise Refused(f"{path} line {line} is not UTF-8 text. Save the file as 'CSV UTF-8'.") from error
