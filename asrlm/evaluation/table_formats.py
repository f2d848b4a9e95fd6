"""The syntax of a table in Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from asrlm.evaluation.formatting import measure_display_width, pad_columns
from asrlm.utils.errors import InputError

_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# An underscore between two letters or digits is not markup.
_MARKDOWN_MARKUP_PATTERN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_FORMULA_PATTERN = re.compile(r"\s*[=+\-@＝＋－＠]")  # The start of a spreadsheet's formula.
_LATEX_LIGATURE_PATTERN = re.compile(r"([-',])(?=\1)")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        # After the previous row's `\\`, these would be read as its arguments.
        **{character: f"{{{character}}}" for character in "[*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)

Rows = Sequence[Sequence[str]]  # Escaped cells. The first row is the header.


class TableFormat(NamedTuple):
    """How one format escapes, marks up and joins cells."""

    escape_line: Callable[[str], str]
    # Takes the rows, "l" or "r" for each column's alignment, and unescaped lines of notes.
    render_table: Callable[[Rows, str, Sequence[str]], str]
    bold_template: str = "{}"
    superscript_template: str = "{}"

    def escape_text(self, text: str) -> str:
        """Return `text` as a cell on one line, in which nothing is read as markup."""
        return self.escape_line(_to_single_line(text))


def get_table_format(name: str) -> TableFormat:
    """Return the format called `name`, or raise InputError."""
    if name not in _TABLE_FORMATS:
        raise InputError(f"`format` must be one of {', '.join(_TABLE_FORMATS)}, got {name!r}")
    return _TABLE_FORMATS[name]


def _to_single_line(text: str) -> str:
    return _CONTROL_CHARACTER_PATTERN.sub(" ", text)


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_MARKUP_PATTERN.sub(r"\\\g<0>", text)


def _render_markdown(rows: Rows, alignments: str, notes: Sequence[str]) -> str:
    """Return a table in GitHub's Markdown, followed by a paragraph of notes."""
    header, *body = pad_columns(rows, left_aligned_count=alignments.index("r"))
    rules = []
    for cell, alignment in zip(header, alignments, strict=True):
        dashes = "-" * (measure_display_width(cell) + 1)
        rules.append(f":{dashes}" if alignment == "l" else f"{dashes}:")
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *body)]
    lines.insert(1, f"|{'|'.join(rules)}|")
    if notes:
        lines += ["", *(_escape_markdown(_to_single_line(note)) for note in notes)]
    return "\n".join(lines)


def _escape_csv(text: str) -> str:
    """Return `text`, after an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA_PATTERN.match(text) else text


def _render_csv(rows: Rows, _alignments: str, _notes: Sequence[str]) -> str:
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(rows)
    return file.getvalue().removesuffix("\n")


def _escape_latex(text: str) -> str:
    escaped_text = _LATEX_LIGATURE_PATTERN.sub(r"\1{}", text.translate(_LATEX_ESCAPES))
    return escaped_text.replace("–", "--")


def _render_latex(rows: Rows, alignments: str, notes: Sequence[str]) -> str:
    """Return a `tabular` environment that needs no package, followed by the notes as comments."""
    padded_rows = pad_columns(rows, left_aligned_count=alignments.index("r"))
    header, *body = (rf"{' & '.join(cells)} \\" for cells in padded_rows)
    columns = alignments.replace("rl", "r@{}l")  # A superscript's column adjoins its number's.
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    comments = [f"% {_to_single_line(note)}" for note in notes]
    return "\n".join([*lines, r"\end{tabular}", *comments])


_TABLE_FORMATS = {
    "markdown": TableFormat(_escape_markdown, _render_markdown, "**{}**"),
    "csv": TableFormat(_escape_csv, _render_csv),
    "latex": TableFormat(_escape_latex, _render_latex, r"\textbf{{{}}}", r"\textsuperscript{{{}}}"),
}
