"""Conversions and checks that several lattice formats share."""

from collections.abc import Container, Iterable, Sequence

from asrlm.lattice.lattice import Lattice
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

LatticeOrError = Lattice | InputError  # A reader yields its errors, so that it can continue.

# Symbols that are read as epsilon, in lower or upper case. Bare `sil` and `sp` can be words.
_MARKERS = {"<eps>", "#0", "!null", "<sil>", "!sil", "!silence"}
_MARKERS |= {"<s>", "</s>", "!enter", "!exit", "!sent_start", "!sent_end"}
_MARKER_REPLACEMENTS = dict.fromkeys([*_MARKERS, *map(str.upper, _MARKERS)], "")

MAX_ID_LENGTH = 200  # The characters of an utterance id that a message includes.
_MAX_EXCERPT_LENGTH = 60


def replace_markers(symbols: Sequence[str]) -> list[str]:
    """Return the symbols with "" in place of each silence, sentence-boundary or epsilon marker."""
    return list(map(_MARKER_REPLACEMENTS.get, symbols, symbols))


def quote_excerpt(text: str) -> str:
    """Return the start of `text`, quoted and escaped for a one-line message."""
    if len(text) > _MAX_EXCERPT_LENGTH:
        text = text[:_MAX_EXCERPT_LENGTH] + "..."
    return repr(text)


def abbreviate_id(utterance_id: str) -> str:
    """Return an utterance id from a file on one line of limited length, for a message."""
    return " ".join(utterance_id.split())[:MAX_ID_LENGTH]


def check_utf8(texts: Iterable[str]) -> None:
    """Raise InputError if a text has surrogates, which stand for bytes that were not UTF-8."""
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise InputError("not UTF-8 text; save it as UTF-8") from None


def sum_weighted_scores(lattice: Lattice, names: Container[str]) -> Array:
    """Return each arc's weighted sum over the score columns in `names`, without the word bonus."""
    weights = [weight * float(name in names) for name, weight in lattice.weights.items()]
    return lattice.arcs.scores @ weights
