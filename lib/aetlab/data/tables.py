"""CSV and its kin, as spreadsheets and data sites save them."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from aetlab.data.images import SUFFIXES
from aetlab.data.records import CAPTION_KEYS, IMAGE_KEYS, LABEL_KEYS, Record, field_name, record
from aetlab.support.errors import AetlabError
from aetlab.support.files import read_text

DELIMITERS = "\t|;,"
_IMAGE_NAME = rf"[^\t|;,\n]*({'|'.join(map(re.escape, SUFFIXES))})(\.\d)?(#\d+)?"
_PATH_AND_LABEL = re.compile(rf"([^\t|;,]*(?:{'|'.join(map(re.escape, SUFFIXES))})) +(\d+|n\d{{8}})", re.IGNORECASE)
_HEADER_WITHIN = 50  # Lines of title and notes that may stand above the table.


def read_table(path: Path) -> Iterator[Record]:
    lines = read_text(path).split("\n")
    if all(spaced := [_PATH_AND_LABEL.fullmatch(line.strip()) for line in lines if line.strip()]) and spaced:
        lines = [_PATH_AND_LABEL.sub(r"\1\t\2", line.strip()) for line in lines]
    delimiter, header, start = _layout(path, lines)
    for number, cells in _rows(path, lines, delimiter, start):
        if not any(cells) or [field_name(cell) for cell in cells] == header:
            continue
        if header[1:] == ["comment_number", "comment"] and len(cells) == 2:
            cells[1:] = cells[1].split(None, 1)  # One row of Kaggle's Flickr30K file lacks its second bar.
        while len(cells) > len(header) and not cells[-1]:
            cells.pop()
        if len(cells) > len(header) and header[-1] not in CAPTION_KEYS:
            yield Record(f"row {number}", problem=f"has {len(cells)} cells under {len(header)} headings")
            continue
        # Delimiters in an unquoted last column are part of the caption.
        cells[len(header) - 1 :] = [f"{delimiter} ".join(cells[len(header) - 1 :])]
        cells += [""] * (len(header) - len(cells))
        yield record(f"row {number}", list(zip(header, cells, strict=True)))


def _layout(path: Path, lines: list[str]) -> tuple[str, list[str], int]:
    """The delimiter, the column names and the index of the first line of data."""
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in DELIMITERS:
            names = [field_name(cell) for cell in line.split(delimiter)]
            kinds = {name.rstrip("_0123456789") for name in names}
            if kinds & set(IMAGE_KEYS) and kinds & {*CAPTION_KEYS, *LABEL_KEYS}:
                return delimiter, names, index + 1
        if first := re.match(rf'{_IMAGE_NAME}"? *([{DELIMITERS}])(.*)', line, re.IGNORECASE):
            delimiter, rest = first.group(4, 5)
            if re.fullmatch(r"\d+|n\d{8}", rest.strip(' "')):
                return delimiter, ["image", "label"], index
            if len(next(csv.reader([rest.rstrip(delimiter)], delimiter=delimiter), [])) <= 1:
                return delimiter, ["image", "caption"], index
            break
    rows = [re.split(f"[{DELIMITERS}]", line.strip()) for line in lines[:_HEADER_WITHIN] if line.strip()]
    seen = next((row for row in rows if len(row) > 1), rows[0] if rows else [])
    raise AetlabError(
        f"{path}: found no header row. The columns seen are {[cell[:40] for cell in seen[:20]]}. Name one for the "
        f"image ({', '.join(IMAGE_KEYS[:3])}) and one for its caption or label, separated by commas, semicolons, tabs "
        "or bars."
    )


def _rows(path: Path, lines: list[str], delimiter: str, start: int) -> list[tuple[int, list[str]]]:
    text, rows, line = "\n".join(lines[start:]), [], start + 1
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=True)
    swallowed_row = re.compile(rf"\n{_IMAGE_NAME} *{re.escape(delimiter)}", re.IGNORECASE)
    try:
        for cells in reader:
            if any(swallowed_row.search(cell) for cell in cells):
                raise csv.Error("a quotation mark is not closed")
            rows.append((line, cells))
            line = start + reader.line_num + 1
    except csv.Error as error:
        if delimiter in ",;":
            raise AetlabError(f"{path}, row {line}: {error}. Check its quotation marks.") from None
        # Files with tabs or bars are often written with no quoting at all.
        rows = [(number, row.split(delimiter)) for number, row in enumerate(lines[start:], start + 1)]
    return [(number, [cell.strip() for cell in cells]) for number, cells in rows]
