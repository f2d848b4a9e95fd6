"""Streaming reader for HTK's Standard Lattice Format (SLF).

Every line consists of `NAME=VALUE` fields. A lattice is a header, then nodes and links (arcs):

    VERSION=1.0 UTTERANCE=one lmscale=14 wdpenalty=-2 N=2 L=1
    I=0 t=0.0
    I=1 t=0.5 W=cat
    J=0 S=0 E=1 a=-30 l=-1

A word (W=) is on a link or on a node. A link's scores are acoustic (a=), LM (l=), n-gram (n=) and
pronunciation (r=). The kind of line disambiguates names such as L= and l=, so case is ignored.

A native lattice is one that asrlm wrote with its JSON header in a comment, and with every link's
unweighted scores in the extension field x=. Any other is imported from the standard fields.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from asrlm.lattice.formats.base import FormatReadOptions, LatticeFile
from asrlm.lattice.formats.common import (
    LatticeOrError,
    abbreviate_id,
    check_utf8,
    quote_excerpt,
    replace_markers,
)
from asrlm.lattice.formats.native import deserialise_lattice
from asrlm.lattice.formats.slf_writer import HEADER_COMMENT_PREFIX
from asrlm.lattice.lattice import MAX_MAGNITUDE, MIN_TEMPERATURE, ArcTuple, Lattice
from asrlm.utils.errors import InputError
from asrlm.utils.files import (
    STANDARD_STREAM,
    derive_utterance_id,
    parse_json,
    strip_compression_suffix,
)

_POCKETSPHINX_LM_WEIGHT = 9.5  # Its default `bestpathlw`.
_LOG_ZERO = -1e10  # HTK's LZERO.
_NATURAL_LOG_BASE = 1.0  # HTK's value of base= for natural logs, which is the default.
_NEW_NODE = -1  # Node ids in a file are never negative.

_SCORE_KEYS = ("a", "l", "n", "r")
_UNREAD_KEYS = frozenset(("d", "p", "v"))  # Alignments, posteriors and pronunciation variants.
_SETTING_KEYS = ("base", "tscale", "lmscale", "acscale", "prscale", "ngscale", "wdpenalty")
_HEADER_ABBREVIATIONS = {
    "utterance": "u",
    "nodes": "n",
    "links": "l",
    "sublat": "s",
    "version": "v",
}
_BODY_ABBREVIATIONS = {
    "time": "t",
    "word": "w",
    "start": "s",
    "end": "e",
    "acoustic": "a",
    "language": "l",
    "ngram": "n",
    "div": "d",
    "var": "v",
}

_SLF_LINE = re.compile(r"^[ \t]*(VERSION|UTTERANCE|N|NODES|I|J)=", re.M | re.I)
_HEADER_LINE = re.compile(
    r"(v|version|u|utterance|sublat|n|nodes|base|start|lm\w+|wdpenalty|\w+scale)=", re.I
)
# A value is in double or single quotes, or is unquoted. Each can contain backslash escapes.
_VALUE = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')(?!\S)|(?:[^\s\\]|\\.|\\$)*"""
# The groups are a name and its value, a comment, or text that is neither.
_FIELD = re.compile(rf"\s*(?:(\w+)=({_VALUE})|(#.*)|(\S+))", re.A)
_QUOTED = re.compile(r"""(["'])((?:[^\\]|\\.)*)\1""")
_ESCAPE = re.compile(rb"\\([0-3][0-7][0-7]|.)")
_MAX_INTEGER_DIGITS = 17  # Fits in int64.

_Fields = dict[str, str]  # The raw values of one line, by abbreviated lower-case name.


class SlfReader:
    """Reads SLF files from HTK, pocketsphinx and asrlm."""

    def matches_head(self, head: str) -> bool:
        """Return whether any line starts with a characteristic SLF field."""
        return bool(_SLF_LINE.search(head))

    def read(self, source: LatticeFile, options: FormatReadOptions) -> Iterator[LatticeOrError]:
        """Yield each lattice or its error. A header line after nodes or links starts the next."""
        if source.path == STANDARD_STREAM:
            default_id = "lattice"
        else:
            default_id = derive_utterance_id(strip_compression_suffix(source.path))
        builder = _SlfLatticeBuilder(1, options)
        pending_comments = []  # Comments belong to the lattice of the next other line.
        for line_number, line in enumerate(source.open_text(), 1):
            line = line.strip(" \t\n")
            if line.startswith("#"):
                pending_comments.append(line)
            elif line and line != ".":  # HTK can end a lattice with ".".
                is_body = line[:2] in ("I=", "J=", "i=", "j=")
                if not is_body and builder.has_body and _HEADER_LINE.match(line):
                    yield builder.finish(source.name, default_id)
                    builder = _SlfLatticeBuilder(line_number, options)
                builder.comments += pending_comments
                pending_comments = []
                builder.add_line(line_number, line, is_body)
        yield builder.finish(source.name, default_id)


class _SlfNode(NamedTuple):
    """A node (I=) line."""

    time: float = 0.0  # Seconds.
    word: str = ""  # Still quoted and escaped.
    acoustic_score: float = 0.0  # Applies to the links that take this node's word and have no a=.


class _SlfLink(NamedTuple):
    """A link (J=) line."""

    source: int
    target: int
    word: str | None  # Still quoted and escaped; None if the word is on a node.
    scores: dict[str, float]  # Natural logs, by field name.
    native_scores: list[float]  # The x= field of a file that asrlm wrote.


class _SlfLatticeBuilder:
    """Accumulates the lines of one lattice. The first error is kept until `finish` reports it."""

    def __init__(self, first_line_number: int, options: FormatReadOptions) -> None:
        self.has_body = False  # Whether a node or link line has been added.
        self.comments: list[str] = []
        self._options = options
        self._error = ""
        self._error_line_number = first_line_number
        self._header: _Fields = {}
        self._settings: dict[str, float] = {}  # The header's _SETTING_KEYS, parsed.
        self._nodes: dict[int, _SlfNode] = {}
        self._links: dict[int, _SlfLink] = {}

    def add_line(self, line_number: int, line: str, is_body: bool) -> None:
        """Parse a header line or, if `is_body`, a node or link line."""
        self.has_body |= is_body
        if self._error and self.has_body:  # The header is still parsed, for the utterance id.
            return
        try:
            if not is_body:
                self._add_header(_parse_fields(line, _HEADER_ABBREVIATIONS))
                return
            fields = _parse_fields(line, _BODY_ABBREVIATIONS)
            self._options.unread_fields.update(_UNREAD_KEYS.intersection(fields))
            if line[0] in "Ii":
                self._add_node(fields)
            else:
                self._add_link(fields)
        except InputError as error:
            if not self._error:
                self._error = str(error)
                self._error_line_number = line_number

    def finish(self, file_name: str, default_id: str) -> LatticeOrError:
        """Return the lattice, or its error. `default_id` is the stem of the file's name."""
        utterance_id = _unescape_value(self._header.get("u", ""))
        # HTK writes the path of the feature file as the utterance.
        if not utterance_id.strip() or Path(utterance_id).stem == default_id:
            utterance_id = default_id
        try:
            if self._error:
                raise InputError(self._error)
            self._check_completeness()
            if self._has_native_header():
                lattice = self._build_native_lattice()
            else:
                lattice = self._build_imported_lattice()
            check_utf8([utterance_id, *lattice.words])
        except InputError as error:
            location = f"{file_name}, line {self._error_line_number}, {abbreviate_id(utterance_id)}"
            return InputError(f"{location}: {error}")
        return replace(lattice, id=utterance_id)

    def _add_header(self, fields: _Fields) -> None:
        if self.has_body:
            raise InputError("expected a node (I=) or a link (J=)")
        for key in _SETTING_KEYS:
            if key in fields:
                self._settings[key] = _parse_float(fields[key], key)
        self._header |= fields
        if (base := self._settings.get("base", _NATURAL_LOG_BASE)) < 0:
            raise InputError(f"base= must be >= 0, got {base:g}")
        if "s" in fields or fields.get("dir", "f").lower() != "f":
            raise InputError("sub-lattices and backward lattices are not supported; convert in HTK")

    def _add_node(self, fields: _Fields) -> None:
        if "l" in fields:
            raise InputError("sub-lattices are not supported; expand them in HTK")
        node_id = _parse_integer(fields, "i")
        if node_id in self._nodes:
            raise InputError(f"node {node_id} is defined twice")
        time = _parse_float(fields.get("t", "0"), "t") * self._settings.get("tscale", 1)
        acoustic_score = self._parse_scores(fields).get("a", 0.0)
        self._nodes[node_id] = _SlfNode(time, fields.get("w", ""), acoustic_score)

    def _add_link(self, fields: _Fields) -> None:
        link_id = _parse_integer(fields, "j")
        if link_id in self._links:
            raise InputError(f"link {link_id} is defined twice")
        native_scores = []
        if self._has_native_header():
            native_scores = [_parse_float(text, "x") for text in fields.get("x", "").split(",")]
        source = _parse_integer(fields, "s")
        target = _parse_integer(fields, "e")
        scores = self._parse_scores(fields)
        self._links[link_id] = _SlfLink(source, target, fields.get("w"), scores, native_scores)

    def _parse_scores(self, fields: _Fields) -> dict[str, float]:
        return {
            key: self._to_natural_log(_parse_float(fields[key], key))
            for key in _SCORE_KEYS
            if key in fields
        }

    def _to_natural_log(self, value: float) -> float:
        """Convert from the header's base=, which is 0 for probabilities."""
        base = self._settings.get("base", _NATURAL_LOG_BASE)
        if base == _NATURAL_LOG_BASE:
            return value
        if base != 0:
            return value * math.log(base)
        if value < 0:
            raise InputError(f"with base=0, scores are probabilities and must be >= 0: {value:g}")
        return math.log(value) if value else _LOG_ZERO

    def _has_native_header(self) -> bool:
        """Return whether the first comment holds asrlm's JSON header."""
        return bool(self.comments) and self.comments[0].startswith(HEADER_COMMENT_PREFIX)

    def _is_pocketsphinx(self) -> bool:
        return any("generated by pocketsphinx" in comment.lower() for comment in self.comments)

    def _check_completeness(self) -> None:
        """Check the header's counts, and that links refer to defined nodes if any are defined."""
        if not self._links and len(self._nodes) != 1:
            raise InputError("the lattice has no links; is the file truncated?")
        counts = (("l", "links", len(self._links)), ("n", "nodes", len(self._nodes)))
        for key, noun, actual_count in counts:
            if not actual_count or key not in self._header:
                continue
            declared_count = _parse_integer(self._header, key)
            if declared_count != actual_count:
                hint = "; is the file truncated?" if declared_count > actual_count else ""
                raise InputError(
                    f"the header declares {declared_count} {noun}, "
                    f"but there are {actual_count}{hint}"
                )
        for link_id, link in self._links.items():
            for node_id in (link.source, link.target):
                if self._nodes and node_id not in self._nodes:
                    raise InputError(f"link {link_id} has node {node_id}, which is not defined")

    def _build_native_lattice(self) -> Lattice:
        """Restore the named scores from x=, applying any edits to lmscale= and wdpenalty=."""
        header_text = self.comments[0].removeprefix(HEADER_COMMENT_PREFIX)
        header = parse_json(header_text, "the asrlm comment", 1)
        if not isinstance(header, dict):
            raise InputError("the asrlm comment must hold a JSON object")
        arcs = [
            (*arc, *link.native_scores)
            for arc, link in zip(self._build_arcs([]), self._links.values(), strict=True)
        ]
        lattice = deserialise_lattice(header | {"arcs": arcs})
        lm_scale = self._settings.get("lmscale", lattice.lm_weight)
        is_edited = lattice.lm_weight > 0 and not math.isclose(lm_scale, lattice.lm_weight)
        return lattice.reweighted(
            lm_weight=lm_scale if is_edited else None, word_bonus=self._settings.get("wdpenalty")
        )

    def _build_imported_lattice(self) -> Lattice:
        """Build the lattice from the standard fields, with the header's scales as its weights."""
        columns, lm_scale = self._select_score_columns()
        arcs = self._build_arcs(list(columns))
        start = self._find_terminal_node("start")
        end = self._find_terminal_node("end")
        start, end = self._add_boundary_word(arcs, start, end, len(columns))
        word_bonus = self._settings.get("wdpenalty", 0.0)  # A natural log, whatever base= is.
        weights = dict(columns.values())
        lattice = Lattice.from_arcs(arcs, weights, word_bonus=word_bonus, start=start, end=end)
        # The temperature divides scores for posteriors, like an acoustic scale of 1 / lmscale.
        temperature = lm_scale if lm_scale >= MIN_TEMPERATURE else 1.0
        return replace(lattice, temperature=temperature, imported=True)

    def _select_score_columns(self) -> tuple[dict[str, tuple[str, float]], float]:
        """Return the score name and weight for each link field that is used, and the LM scale."""
        settings = self._settings
        user_lm_weight = self._options.lm_weight
        present_keys = {key for link in self._links.values() for key in link.scores}
        lm_key = "l" if "l" in present_keys else "n"
        columns = {"a": ("acoustic", settings.get("acscale", 1.0))}
        if lm_key in present_keys:
            default_scale = settings.get("ngscale", 1.0) if lm_key == "n" else 1.0
            lm_scale = settings.get("lmscale", default_scale)
            columns[lm_key] = ("graph", lm_scale)
            if user_lm_weight is None and not settings.keys() & {"lmscale", "ngscale"}:
                self._options.warn_once("The SLF header has no lmscale; assuming `lm_weight=1`")
        else:
            default_scale = _POCKETSPHINX_LM_WEIGHT if self._is_pocketsphinx() else 1.0
            lm_scale = settings.get("lmscale", default_scale)
            self._options.warn_once(
                "LM scores (l=) are absent from the SLF, so its paths rank by acoustic score alone "
                f"until rescoring adds an LM, at `lm_weight={user_lm_weight or lm_scale:g}`"
            )
        if "r" in present_keys:
            columns["r"] = ("pronunciation", settings.get("prscale", 1.0))
        if lm_key == "l" and "n" in present_keys and settings.get("ngscale"):
            columns["n"] = ("slf_ngram", settings["ngscale"])
        return columns, lm_scale

    def _build_arcs(self, score_keys: Sequence[str]) -> list[ArcTuple]:
        """Return an arc for each link, with the scores in the fields `score_keys`.

        A node's word ends at the node's time, so it belongs to the incoming links. In pocketsphinx
        it starts there, and belongs to the outgoing links.
        """
        is_pocketsphinx = self._is_pocketsphinx()
        undefined_node = _SlfNode()
        arcs: list[ArcTuple] = []
        for source, target, link_word, link_scores, _ in self._links.values():
            source_node = self._nodes.get(source, undefined_node)
            target_node = self._nodes.get(target, undefined_node)
            _, node_word, node_score = source_node if is_pocketsphinx else target_node
            scores = [link_scores.get(key, node_score if key == "a" else 0.0) for key in score_keys]
            word = _decode_word(node_word if link_word is None else link_word, is_pocketsphinx)
            start_time = source_node.time
            end_time = max(target_node.time, start_time)
            arcs.append((source, target, word, start_time, end_time, *scores))
        return arcs

    def _add_boundary_word(
        self, arcs: list[ArcTuple], start: int, end: int, score_count: int
    ) -> tuple[int, int]:
        """Append an arc for the word of the start node (in pocketsphinx, of the end node).

        No link carries that word. A lattice of one node gets the arc even without a word. Return
        the new start and end nodes.
        """
        is_pocketsphinx = self._is_pocketsphinx()
        node = self._nodes.get(end if is_pocketsphinx else start, _SlfNode())
        word = _decode_word(node.word, is_pocketsphinx)
        if not word and arcs:
            return start, end
        zero_scores = [0.0] * score_count
        if is_pocketsphinx:
            arcs.append((end, _NEW_NODE, word, node.time, node.time, *zero_scores))
            return start, _NEW_NODE
        arcs.append((_NEW_NODE, start, word, min(node.time, 0.0), node.time, *zero_scores))
        return _NEW_NODE, end

    def _find_terminal_node(self, key: Literal["start", "end"]) -> int:
        """Return the start or end node: the header's, or else one inferred from the links.

        The start is the earliest node that no link enters, and the end is the latest that no link
        leaves. Other such nodes are unconnected.
        """
        if key in self._header:
            return _parse_integer(self._header, key)
        sources = {link.source for link in self._links.values()}
        targets = {link.target for link in self._links.values()}
        candidates = sources - targets if key == "start" else targets - sources
        if self._links and not candidates:
            raise InputError("the lattice has a cycle")
        times = {node: self._nodes.get(node, _SlfNode()).time for node in candidates or self._nodes}
        terminal_time = min(times.values()) if key == "start" else max(times.values())
        terminals = sorted(node for node, time in times.items() if time == terminal_time)
        if len(terminals) > 1:
            raise InputError(
                f"both node {terminals[0]} and node {terminals[1]} could be the {key}; "
                f"add {key}= to the header"
            )
        return terminals[0]


def _parse_fields(line: str, abbreviations: dict[str, str]) -> _Fields:
    """Return the line's fields. If a name is repeated, its first value is used."""
    fields: _Fields = {}
    for name, value, _, invalid_text in _FIELD.findall(line):
        if invalid_text:
            raise InputError(f"expected NAME=VALUE, got {quote_excerpt(invalid_text)}")
        if name:
            name = name.lower()
            fields.setdefault(abbreviations.get(name, name), value)
    return fields


def _parse_float(text: str, key: str) -> float:
    """Parse the value of the field `key`, which must be finite."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) <= MAX_MAGNITUDE:
        raise InputError(f"{key}= must be a finite number, got {quote_excerpt(text)}")
    return value


def _parse_integer(fields: _Fields, key: str) -> int:
    """Parse the field `key`, which must be present and non-negative."""
    text = fields.get(key, "")
    if not (text.isascii() and text.isdigit() and len(text) <= _MAX_INTEGER_DIGITS):
        name = key.upper() if len(key) == 1 else key
        raise InputError(f"{name}= must be a non-negative integer, got {quote_excerpt(text)}")
    return int(text)


def _decode_word(value: str, is_pocketsphinx: bool) -> str:
    """Return the word in a W= value, or "" for a marker such as !NULL or <s>.

    pocketsphinx does not escape words.
    """
    if value.isalnum():  # Most words; no marker is alphanumeric.
        return value
    return replace_markers([value if is_pocketsphinx else _unescape_value(value)])[0]


def _unescape_value(value: str) -> str:
    """Remove enclosing quotes, and decode escaped characters and octal escapes of UTF-8 bytes."""

    def decode_escape(match: re.Match[bytes]) -> bytes:
        is_octal = len(match[1]) == 3
        return bytes([int(match[1], 8)]) if is_octal else match[1]

    quoted_match = _QUOTED.fullmatch(value)
    content = quoted_match[2] if quoted_match else value
    unescaped_bytes = _ESCAPE.sub(decode_escape, content.encode(errors="surrogateescape"))
    return unescaped_bytes.decode(errors="surrogateescape")
