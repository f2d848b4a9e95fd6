"""Validation of a parsed JSON document in asrlm's lattice format, and conversion to a Lattice."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np

from asrlm.data.display_forms import DisplayForms
from asrlm.data.utterance import SpanOrigin
from asrlm.lattice.arcs import Alignments
from asrlm.lattice.formats.common import abbreviate_id
from asrlm.lattice.formats.serialisation import FORMAT_NAME, FORMAT_VERSION
from asrlm.lattice.lattice import Lattice
from asrlm.text.normalisation import to_field
from asrlm.utils.errors import InputError, add_error_context, check_version, summarise_error

_TRANSITION_IDS = re.compile(r"(\d+(_\d+)*)?", re.A)
_MALFORMED = "the lattice is malformed"

_SchemaT = TypeVar("_SchemaT", bound=msgspec.Struct)


class DisplayFormsSchema(msgspec.Struct, forbid_unknown_fields=True):
    """The stored form of DisplayForms."""

    space: Literal["", " "] = " "  # The stored name of `separator`.
    forms: dict[str, str] = {}


class _LatticeSchema(msgspec.Struct):
    """The keys of a lattice document. Those without a comment are the fields of Lattice."""

    id: str | int
    model: str | None
    ngram: str | None
    weights: dict[str, float]
    word_bonus: float
    arcs: list[Any]  # [source, target, word, start, end, *scores]; `from_arcs` validates them.
    columns: list[str] | None = None  # The order of the scores; by default that of `weights`.
    origin: list[object] | None = None
    temperature: float | None = None
    imported: bool | None = None
    reference: str | None = None
    before_rescoring: tuple[str, ...] | None = None
    counts_spoken_words: bool = False
    printing: DisplayFormsSchema | None = None  # The stored name of `display_forms`.
    alignments: list[tuple[str, str]] | None = None  # Each arc's symbol and transition ids.


def convert_to_schema(document: object, schema: type[_SchemaT], error_prefix: str) -> _SchemaT:
    """Return parsed JSON as `schema`, or raise InputError with the position and the cause."""
    try:
        return msgspec.convert(document, schema, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        # In asrlm's messages, backticks denote a parameter.
        cause = summarise_error(error).replace("`", '"')
        raise InputError(f"{error_prefix} ({cause})") from None


def deserialise_lattice(document: Mapping[str, object]) -> Lattice:
    """Return the lattice in the parsed output of `serialise_lattice`, or raise InputError."""
    if document.get("format") != FORMAT_NAME:
        raise InputError(f'not an asrlm lattice: "format" must be "{FORMAT_NAME}"')
    check_version(document.get("version"), FORMAT_VERSION)
    with add_error_context(abbreviate_id(str(document.get("id") or "lattice"))):
        stored = convert_to_schema(document, _LatticeSchema, _MALFORMED)
        lattice = _build_graph(stored)
        if stored.temperature is not None:
            lattice = lattice.reweighted(temperature=stored.temperature)  # Also validates it.
        return replace(
            lattice,
            id=str(stored.id),
            origin=SpanOrigin.from_json(stored.origin) if stored.origin else None,
            ngram=stored.ngram,
            model=stored.model,
            imported=bool(stored.imported),
            reference=stored.reference,
            before_rescoring=stored.before_rescoring,
            counts_spoken_words=stored.counts_spoken_words,
            display_forms=build_display_forms(stored.printing),
            alignments=_build_alignments(stored, lattice),
        )


def _build_graph(stored: _LatticeSchema) -> Lattice:
    """Return a lattice with only the document's arcs, weights and word bonus."""
    columns = list(stored.weights) if stored.columns is None else stored.columns
    if unweighted_columns := set(columns) - stored.weights.keys():
        raise InputError(f'"weights" has no entry for the column {min(unweighted_columns)!r}')
    weights = {name: stored.weights[name] for name in columns}
    try:
        return Lattice.from_arcs(stored.arcs, weights, word_bonus=stored.word_bonus)
    except InputError:
        raise
    except (IndexError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f'{_MALFORMED} (in "arcs": {summarise_error(error)})') from None


def build_display_forms(stored: DisplayFormsSchema | None) -> DisplayForms:
    """Return the display forms that the key "printing" holds, or raise InputError."""
    if stored is None:
        return DisplayForms()
    if not all(text.split() for text in (*stored.forms, *stored.forms.values())):
        raise InputError('the "forms" in "printing" must not be blank')
    return DisplayForms(stored.space, stored.forms)


def _build_alignments(stored: _LatticeSchema, lattice: Lattice) -> Alignments | None:
    """Return the stored alignments, which are valid only if the arcs kept their stored order."""
    pairs = stored.alignments
    if pairs is None:
        return None
    stored_endpoints = [[source, target] for source, target, *_ in stored.arcs]
    endpoints = np.c_[lattice.arcs.source, lattice.arcs.target].tolist()
    if len(pairs) != len(endpoints) or stored_endpoints != endpoints:
        raise InputError('"alignments" does not match "arcs"; were the arcs edited?')
    transition_ids = [ids for _, ids in pairs]
    if not all(map(_TRANSITION_IDS.fullmatch, transition_ids)):
        raise InputError('"alignments" must hold transition ids, such as "7_7_8"')

    symbols = {"": 0}
    symbol_indices = [symbols.setdefault(to_field(symbol), len(symbols)) for symbol, _ in pairs]
    offsets = np.cumsum([0, *map(len, transition_ids)])
    rows = np.c_[symbol_indices, offsets[:-1], offsets[1:]]
    return Alignments(list(symbols), "".join(transition_ids).encode(), rows)
