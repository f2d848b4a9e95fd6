"""Tokenisation schemes, which define the text of each CTC label and where words start and end.

The scheme is inferred from the label names. The supported ones are characters, phonemes, unspaced
scripts such as Chinese, and subwords in the conventions of SentencePiece, byte-level BPE,
WordPiece, subword-nmt and the original BPE.

A match key (`make_match_key`) is text that is case-folded and decomposed (NFD), without spaces or
punctuation other than apostrophes. Labels are matched to an LM's words by their keys.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from asrlm.text.case import COMBINING_DOT, TURKISH, to_lower_case
from asrlm.text.normalisation import is_numeral_character, is_silent_mark, make_match_key
from asrlm.text.scripts import has_cjk, has_standalone_character

# The labels for the space, in order of preference.
SEPARATOR_LABELS = (" ", "<space>", "<SPACE>", "\u2581", "|")

SENTENCEPIECE_MARKER = "\u2581"  # A prefix of the first subword of a word.
_BYTE_LEVEL_MARKER = "\u0120"  # A prefix of the first subword, in byte-level BPE.
WORDPIECE_MARKER = "##"  # A prefix of every subword but the first.
_SUBWORD_NMT_MARKER = "@@"  # A suffix of every subword but the last.
_END_OF_WORD_MARKER = "</w>"  # A suffix of the last subword.
_PREFIX_MARKERS = (SENTENCEPIECE_MARKER, _BYTE_LEVEL_MARKER, WORDPIECE_MARKER, " ", "_")
_SUFFIX_MARKERS = (_SUBWORD_NMT_MARKER, _END_OF_WORD_MARKER)

_UNKNOWN_WORD_LABEL = "\u2581\u2047\u2581"  # pyctcdecode's <unk> among subwords.
# <unk>, [UNK], or SentencePiece's sign for an unknown token.
_SPECIAL_LABEL_PATTERN = re.compile(rf"<[^<>]+>|\[[^\[\]]+\]| ?\u2047 ?|{_UNKNOWN_WORD_LABEL}")
_BYTE_FALLBACK_PATTERN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# A phone of IPA or ARPAbet that is unlikely to be an ordinary letter or digraph.
_PHONE_PATTERN = re.compile(
    r".?[\u0250-\u02ff].{0,2}|(?i:aa|ah|ao|ay|dh|eh|hh|ih|iy|jh|uh|uw|zh)\d?"
)
_MIN_PHONE_COUNT = 12
_MAX_MONOLINGUAL_LETTERS = 48  # Turkish has 29. Its models also have some foreign ones.
_MIN_CJK_LABEL_FRACTION = 0.05


def _build_byte_decoder() -> dict[str, bytes]:
    """Return the byte that each character represents in byte-level BPE (GPT-2's mapping).

    A printable byte is its Latin-1 character. The others are assigned, in order, from U+0100.
    """
    unprintable_bytes = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    code_points = {byte: 0x100 + index for index, byte in enumerate(unprintable_bytes)}
    return {chr(code_points.get(byte, byte)): bytes([byte]) for byte in range(256)}


_BYTE_DECODER = _build_byte_decoder()


class Token(NamedTuple):
    """The effect of one label on the transcript."""

    text: bytes  # The UTF-8 that it outputs. Empty for the blank, separators and special labels.
    starts_word: bool  # Whether there is a word boundary before it.
    ends_word: bool = False  # Whether there is a word boundary after it.
    language: str | None = None  # The language whose case mapping `key` follows.

    @property
    def key(self) -> bytes:
        """The `make_match_key` of `text`, for LM lookup. A partial UTF-8 character is unchanged."""
        complete_characters = self.text.decode(errors="ignore")
        if not complete_characters:
            return self.text
        if self.language:
            complete_characters = to_lower_case(complete_characters, self.language)
        return make_match_key(complete_characters).encode()


EMPTY_TOKEN = Token(b"", starts_word=False)
SEPARATOR_TOKEN = Token(b"", starts_word=True)


class TokenisationScheme(NamedTuple):
    """The convention by which a set of labels spells words."""

    boundary_marker: str  # The prefix or suffix that marks word boundaries in subwords, or "".
    separator: str  # The label that is output between words, or "".
    is_upper_case: bool  # Whether the labels are all in upper case. They are output in lower case.
    is_phonemic: bool  # Whether the labels are phonemes. Each is then a word.
    is_unspaced: bool  # Whether each label of an unspaced script is a word, with no space after it.
    # Whether the labels have Chinese or Japanese, and can also output spaces. Only the model's
    # output then shows whether it divides that script into words.
    may_be_unspaced: bool
    language: str | None  # TURKISH if the labels need its case mapping.

    @classmethod
    def from_labels(cls, labels: Sequence[str]) -> "TokenisationScheme":
        """Infer the scheme from the names of all labels except the blank."""
        names = [name for name in labels if not _SPECIAL_LABEL_PATTERN.fullmatch(name)]
        marker = _detect_boundary_marker(names)
        separators = [name for name in labels if _is_separator(name, marker)]
        separator = min(separators, key=SEPARATOR_LABELS.index, default="")
        is_unspaced = not marker and not separator and _is_unspaced_script(names)
        if marker or is_unspaced:
            is_phonemic = False
        elif separator:  # Letters with digraphs, and unmarked subwords, also have a separator.
            is_phonemic = _is_phone_set(names)
        else:  # Without any word boundaries, multi-character labels are taken to be phones.
            is_phonemic = any(len(name) > 1 for name in names)
        # Upper-case German keeps its ß.
        is_upper_case = "".join(names).replace("ß", "").isupper() and not is_phonemic
        has_cjk_labels = sum(map(has_cjk, names)) > _MIN_CJK_LABEL_FRACTION * len(names)
        return cls(
            boundary_marker=marker,
            separator=separator,
            is_upper_case=is_upper_case,
            is_phonemic=is_phonemic,
            is_unspaced=is_unspaced,
            may_be_unspaced=has_cjk_labels and not (is_unspaced or is_phonemic),
            language=None if is_phonemic else _detect_language(names),
        )

    @property
    def name(self) -> str:
        """A description of the scheme for log messages."""
        if self.boundary_marker:
            return f"subwords, marked with {self.boundary_marker!r}"
        if self.is_phonemic:
            return "phonemes"
        return "unspaced script" if self.is_unspaced else "characters"

    @property
    def marks_word_starts(self) -> bool:
        """Whether the labels that start a word are distinct from those that continue one."""
        return self.is_phonemic or self.boundary_marker in _PREFIX_MARKERS

    def make_token(self, name: str) -> Token:
        """Return the Token for the label `name`, which is not the blank."""
        marker = self.boundary_marker
        if _is_separator(name, marker) or name == _UNKNOWN_WORD_LABEL:
            return SEPARATOR_TOKEN
        if byte_match := _BYTE_FALLBACK_PATTERN.fullmatch(name):
            byte = bytes.fromhex(byte_match[1])
            return Token(byte.strip(), starts_word=byte.isspace())
        if _SPECIAL_LABEL_PATTERN.fullmatch(name):
            return SEPARATOR_TOKEN if marker in _SUFFIX_MARKERS else EMPTY_TOKEN

        text = name.removesuffix(marker) if marker in _SUFFIX_MARKERS else name.removeprefix(marker)
        is_marked = text != name
        starts_word = ends_word = False
        if self.is_unspaced and has_standalone_character(text):
            starts_word = ends_word = True
        elif marker in _SUFFIX_MARKERS:
            ends_word = not is_marked if marker == _SUBWORD_NMT_MARKER else is_marked
        elif marker:
            starts_word = not is_marked if marker == WORDPIECE_MARKER else is_marked
        elif self.is_unspaced and not self.separator:  # A longer label is a whole foreign word.
            starts_word = ends_word = len(text) > 1
        else:
            starts_word = self.is_phonemic
        return Token(self._encode_text(text), starts_word, ends_word, self.language)

    def _encode_text(self, text: str) -> bytes:
        """Return the bytes, without whitespace, that a label outputs. `text` has no marker."""
        if self.is_upper_case:
            text = to_lower_case(text, self.language)
        if self.language == TURKISH:  # A model learns the dot from text that `str.lower` converted.
            text = unicodedata.normalize("NFC", text).replace(COMBINING_DOT, "")
        if self.boundary_marker == _BYTE_LEVEL_MARKER:
            utf8 = b"".join(_BYTE_DECODER.get(character, character.encode()) for character in text)
        else:
            utf8 = text.encode(errors="replace")
        return b"".join(utf8.split())


def assemble_words(tokens: Iterable[Token]) -> list[str]:
    """Return the words that a sequence of tokens outputs."""
    text = bytearray()
    for token in tokens:
        if token.starts_word:
            text += b" "
        text += token.text
        if token.ends_word:
            text += b" "
    return [word.decode(errors="replace") for word in text.split()]


def _detect_boundary_marker(names: Sequence[str]) -> str:
    """Return the first marker that is attached to the text of some label, or ""."""
    for marker in _SUFFIX_MARKERS:
        if any(name.endswith(marker) and name != marker for name in names):
            return marker
    has_separator = any(name in SEPARATOR_LABELS for name in names)
    for marker in _PREFIX_MARKERS:
        if marker == "_" and has_separator:  # It is then part of a name, as in _unk_.
            continue
        if any(name.startswith(marker) and name.strip(marker) for name in names):
            return marker
    return ""


def _is_separator(name: str, boundary_marker: str) -> bool:
    """Return whether a label separates words. Among marked subwords, `|` is ordinary text."""
    return name in SEPARATOR_LABELS and not (boundary_marker and name == "|")


def _is_unspaced_script(names: Sequence[str]) -> bool:
    """Return whether most labels are in scripts that have no spaces between words."""
    return sum(map(has_standalone_character, names)) > len(names) / 2


def _detect_language(names: Sequence[str]) -> str | None:
    """Return TURKISH if the labels are those of one Turkic language, and otherwise None."""
    characters = set("".join(names))
    letter_count = len({character.lower() for character in characters if character.isalpha()})
    has_turkic_letters = "ı" in characters or {"İ", "Ş"} <= characters
    return TURKISH if has_turkic_letters and letter_count <= _MAX_MONOLINGUAL_LETTERS else None


def _is_phone_set(names: Sequence[str]) -> bool:
    """Return whether a fifth of the labels are phones, and over a quarter are multi-character."""
    phone_count = sum(1 for name in names if _PHONE_PATTERN.fullmatch(name))
    multi_character_count = sum(len(name) > 1 for name in names)
    has_enough_phones = phone_count >= max(_MIN_PHONE_COUNT, len(names) / 5)
    return has_enough_phones and multi_character_count > len(names) / 4


def is_byte_fallback(name: str) -> bool:
    """Return whether a label, such as <0x2C>, is one of those that spell unlisted characters."""
    return bool(_BYTE_FALLBACK_PATTERN.fullmatch(name))


def has_written_forms(tokens: Sequence[Token]) -> bool:
    """Return whether the tokens have both cases, punctuation other than apostrophes, or digits."""
    characters = set(b" ".join(token.text for token in tokens).decode(errors="ignore")) - {" "}
    has_both_cases = any(map(str.isupper, characters)) and any(map(str.islower, characters))
    has_numerals = any(map(is_numeral_character, characters))
    return has_both_cases or has_numerals or any(map(is_silent_mark, characters))


class TokenMatcher:
    """Finds the label sequences that spell a word. Words and tokens are compared by key.

    `keys` has the key of each label, such as `Token.key`.
    """

    def __init__(self, keys: Iterable[bytes]) -> None:
        self._labels_by_key: dict[bytes, list[int]] = {}
        for label, key in enumerate(keys):
            self._labels_by_key.setdefault(key, []).append(label)
        self._max_key_length = max(map(len, self._labels_by_key))
        self._single_byte_keys = {key[0] for key in self._labels_by_key if len(key) == 1}

    def iter_matches(self, key: bytes, start: int) -> Iterator[tuple[int, list[int]]]:
        """Yield (end, labels) for each `end` at which single labels match `key[start:end]`."""
        max_end = min(start + self._max_key_length, len(key))
        for end in range(start + 1, max_end + 1):
            if labels := self._labels_by_key.get(key[start:end]):
                yield end, labels

    def can_spell(self, key: bytes) -> bool:
        """Return whether the keys of some label sequence concatenate to `key`."""
        if self._single_byte_keys.issuperset(key):
            return True
        reachable_offsets = {0}
        for start in range(len(key)):
            if start in reachable_offsets:
                reachable_offsets.update(end for end, _ in self.iter_matches(key, start))
        return len(key) in reachable_offsets
