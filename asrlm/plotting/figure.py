"""The style that all figures share, and reproducible saving as PNG, SVG or PDF."""

import logging
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from asrlm.utils.errors import InputError, require_extra
from asrlm.utils.files import PathLike, check_writable, write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

COLUMN_WIDTH = 3.4  # Inches: one column of a two-column paper.
PAGE_WIDTH = 7.0  # Inches: both columns.
POINTS_PER_INCH = 72
TICK_STEPS = (1, 2, 5, 10)  # The multiples that a tick locator may use.

# Okabe and Ito's palette, whose colours are distinguishable under each kind of colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
BLUE = COLOURS[0]
RED = COLOURS[1]
ORANGE = COLOURS[4]
BLACK = "#1a1a1a"
GREY = "#6b6b6b"

# For each format, the metadata that omits the date, so that equal figures give identical files.
_METADATA_BY_FORMAT: dict[str, dict[str, None]] = {
    "png": {},
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}
_STYLE = {
    "text.parse_math": False,  # Users' words can contain dollar signs.
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "grid.color": "#d9d9d9",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "figure.dpi": 200,
    "pdf.fonttype": 42,  # TrueType, because publishers reject Type 3 fonts.
    "svg.fonttype": "none",  # Text is stored as text, so it can be in any script.
    "svg.hashsalt": "asrlm",  # Element ids are otherwise random.
}
_XML_INVALID_CHARACTER = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def check_figure_path(path: PathLike, *, inputs: Iterable[PathLike] = ()) -> None:
    """Raise InputError unless a figure can be saved to path without overwriting one of `inputs`.

    Call it before the computation that the figure shows, so that a bad path fails early.
    """
    if _get_image_format(path) not in _METADATA_BY_FORMAT:
        raise InputError(f"{path}: a figure's file name must end in .png, .svg or .pdf")
    check_writable(path, inputs=inputs)
    with require_extra("plot"):
        import matplotlib  # noqa: F401


@contextmanager
def create_figure(
    path: PathLike, width: float = COLUMN_WIDTH, height: float = 2.4
) -> Iterator["Figure"]:
    """Yield a figure of this size in inches, and save it atomically if the block succeeds.

    Mathtext is off, so a logarithmic axis needs a plain formatter such as ScalarFormatter.
    """
    check_figure_path(path)
    from matplotlib import style
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    image_format = _get_image_format(path)
    with style.context(["default", _STYLE]), _summarise_glyph_warnings(path):
        figure = Figure((width, height), layout="constrained")
        FigureCanvasAgg(figure)  # Text can be measured only with a canvas attached.
        yield figure
        with write_atomically(path) as file:
            figure.savefig(file, format=image_format, metadata=_METADATA_BY_FORMAT[image_format])


def format_label(text: str, max_length: int = 30) -> str:
    """Return a user's text truncated with an ellipsis, and without characters that XML forbids."""
    text = _XML_INVALID_CHARACTER.sub("\ufffd", text)
    return text if len(text) <= max_length else text[: max_length - 1] + "\u2026"


def _get_image_format(path: PathLike) -> str:
    return Path(path).suffix.lower().removeprefix(".")


@contextmanager
def _summarise_glyph_warnings(path: PathLike) -> Iterator[None]:
    """Replace Matplotlib's warning for each missing glyph by one log message."""
    with warnings.catch_warnings(record=True) as records:
        warnings.filterwarnings("always", "Glyph .* missing")
        yield
    has_missing_glyphs = False
    for record in records:
        if str(record.message).startswith("Glyph"):
            has_missing_glyphs = True
        else:
            warnings.warn(record.message, stacklevel=1)
    if has_missing_glyphs and _get_image_format(path) != "svg":
        log.warning("%s: the font lacks some glyphs; save the figure as .svg to show them", path)
