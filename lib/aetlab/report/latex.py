"""Tables that compile with pdflatex, and fit an A4 page or a paper's column."""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

import pandas as pd

COLUMNS_PER_TABLE, LINES_PER_TABLE = 7, 46
LETTERS_PER_LINE = 80  # In the small type of a page's width.
LONGEST_CELL = 1200

_MATH = {"−": "-", "×": r"\times", "→": r"\to", "†": r"\dagger", "≤": r"\le", "≥": r"\ge", "±": r"\pm", "·": r"\cdot"}
_MATH |= {"∞": r"\infty", "‖": r"\|", "<": "<", ">": ">", "|": "|"}
_TEXT = {
    "\\": r"\textbackslash{}",
    "^": r"\^{}",
    "~": r"\~{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    '"': "''",
    "ᵀ": r"$^\top$",
}
_TEXT |= {symbol: f"\\{symbol}" for symbol in "&%$#_{}"} | {symbol: f"${name}$" for symbol, name in _MATH.items()}
_TEXT |= {"ε": r"$\varepsilon$", "λ": r"$\lambda$"} | {each: each for each in "“”‘’–—…ßæø"}
_TEXT |= {letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδηθκμνπρστφω"}
_ACCENTS = set("\u0300\u0301\u0302\u0303\u0308\u030a\u0327")
_ESTIMATE = re.compile(r"([-+]?[\d.]+)(?: (\[[-+\d., ]+\]))? (n=\d+)(?: (\(published:) ([\d.]+\)))?")


def _letter(letter: str) -> str:
    if letter in _TEXT:
        return _TEXT[letter]
    base, *marks = list(unicodedata.normalize("NFD", letter))
    is_latin = ord(letter) < 0x100 and base.isascii() and base.isprintable() and set(marks) <= _ACCENTS
    return letter if is_latin else f"{{[}}U+{ord(letter):04X}{{]}}"


def text(words: object) -> str:
    """A character that pdflatex has no glyph for is shown by its number."""
    return "".join(map(_letter, " ".join(str(words).split())))


def _cell(content: str) -> str:
    if parts := _ESTIMATE.fullmatch(content):
        value, *notes = (rf"\mbox{{{text(each.replace('-', '−'))}}}" for each in parts.groups() if each)
        return value + r"\newline{\scriptsize " + " ".join(notes) + r"\par}"
    content = content if len(content) <= LONGEST_CELL else f"{content[:LONGEST_CELL]}…"
    # A name with no space in it may break anywhere, or it would run into the next column.
    return " ".join(
        r"\allowbreak{}".join(map(text, re.findall(r".{1,8}", word))) if len(word) > 12 else text(word)
        for word in content.split()
    )


def heading_rows(columns: pd.Index) -> list[list[tuple[str, int]]]:
    """For each level of the columns, its headings and how many columns each spans."""
    names = [each if isinstance(each, tuple) else (each,) for each in columns]
    return [
        [(str(key[-1]), len(list(same))) for key, same in itertools.groupby(each[: depth + 1] for each in names)]
        for depth in range(columns.nlevels)
    ]


def _headings(columns: pd.Index, corner: Sequence[str]) -> list[str]:
    *above, last = heading_rows(columns)
    lines = [[""] * len(corner) + [rf"\multicolumn{{{n}}}{{c}}{{{text(name)}}}" for name, n in row] for row in above]
    lines.append([_cell(each) for each in [*corner, *(name for name, n in last for _ in range(n))]])
    return [" & ".join(line) + r" \\" for line in lines]


def _environment(kind: str, form: str, head: Sequence[str], body: Sequence[str], caption: str, label: str) -> str:
    label = rf"\label{{tab:{re.sub(r'[^A-Za-z0-9]+', '-', label)}}}" if label else ""
    opening = [rf"\begin{{{kind}}}[tp]", r"\centering\footnotesize", rf"\caption{{{text(caption)}}}{label}"]
    shrunk_if_wide = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    tabular = [
        rf"\begin{{tabular}}{{{form}}}",
        r"\toprule",
        *head,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    return "\n".join([*opening, shrunk_if_wide, *tabular, rf"\end{{{kind}}}", ""])


def _widths(cells: pd.DataFrame) -> list[int]:
    """In letters. Columns of text share what is left of the line."""
    needs = [max(10, *(14 if _ESTIMATE.fullmatch(each) else len(each) for each in cells[column])) for column in cells]
    most = max(
        (width for width in range(14, LETTERS_PER_LINE) if sum(min(need, width) for need in needs) <= LETTERS_PER_LINE),
        default=14,
    )
    return [min(need, most) for need in needs]


def _pages(cells: pd.DataFrame, widths: Sequence[int]) -> Iterator[pd.DataFrame]:
    start, lines = 0, 0.0
    for number, row in enumerate(cells.itertuples(index=False)):
        heights = (
            3 if _ESTIMATE.fullmatch(each) else math.ceil(1.2 * len(each) / width)
            for each, width in zip(row, widths, strict=True)
        )
        if (lines := lines + (height := max(1, *heights) + 0.4)) > LINES_PER_TABLE and number > start:
            yield cells[start:number]
            start, lines = number, height
    yield cells[start:]


def tables(flat: pd.DataFrame, caption: str, label: str) -> str:
    """Of text, with a label for each row. What is too wide or too long goes on in further tables."""
    parts: list[str] = []
    count = math.ceil(flat.shape[1] / math.ceil(flat.shape[1] / COLUMNS_PER_TABLE))
    for first in range(0, flat.shape[1], count):
        block = flat.iloc[:, first : first + count]
        cells = pd.DataFrame([[label, *row] for label, *row in block.itertuples()])
        widths, head = _widths(cells), _headings(block.columns, [str(flat.index.name)])
        form = "".join(rf"p{{{width / 2}em}}" for width in widths)
        for page in _pages(cells, widths):
            body = [
                " & ".join(rf"\raggedright {_cell(each)}" for each in row) + r" \tabularnewline\addlinespace[2pt]"
                for row in page.to_numpy()
            ]
            parts.append(_environment("table", form, head, body, *(("Continued.", "") if parts else (caption, label))))
    # LaTeX holds only so many floats before it must place them.
    return "".join(part + ("\\clearpage\n" if number % 10 == 0 else "") for number, part in enumerate(parts, 1))


def compact(estimates: pd.DataFrame, caption: str, label: str) -> str:
    """As the papers' main tables: a block for each source, a column for each target and `title`, the best in bold."""
    parts: list[str] = []
    for data, rows in estimates.groupby("data", sort=False):
        columns = pd.MultiIndex.from_frame(rows[["target", "title"]].drop_duplicates())
        body = []
        for source, block in rows.groupby("source", sort=False):
            values, counts = (
                block.pivot_table(name, "variant", ["target", "title"], sort=False).reindex(
                    block["variant"].unique(), columns=columns
                )
                for name in ("value", "n")
            )
            stars = ["$^*$" if target in str(source).split(",") else "" for target, _ in columns]
            for place, (variant, row) in enumerate(values.round(1).iterrows()):
                shown = ["--" if pd.isna(value) else f"{value:.1f}" for value in row]
                bold = [
                    rf"\textbf{{{each}}}" if is_best else each
                    for each, is_best in zip(shown, row == values.round(1).max(), strict=True)
                ]
                cells = [each + star for each, star in zip(bold, stars, strict=True)]
                body.append(" & ".join([text(source) if place == 0 else "", text(variant), *cells]) + r" \\")
            body += [" & ".join(["", "$n$", *(f"{n:.0f}" for n in counts.min())]) + r" \\", r"\midrule"]
        reach = (rows["high"] - rows["value"]).combine(rows["value"] - rows["low"], max).max()
        notes = (
            f"On {data}. The best is in bold, and * marks the white box. 95% intervals reach up to ±{reach:.0f} points."
        )
        head, name = _headings(columns, ["source", "attack"]), f"{label}-{data}" if parts else label
        parts.append(_environment("table*", "ll" + "r" * len(columns), head, body[:-1], f"{caption} {notes}", name))
    return "".join(parts)
