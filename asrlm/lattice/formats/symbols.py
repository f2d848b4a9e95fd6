"""Kaldi symbol tables (`words.txt`): one `WORD ID` pair on each line."""

import re
from functools import cached_property

from asrlm.lattice.formats.common import quote_excerpt
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, open_text, open_text_writer

MAX_SYMBOL_ID = 2**31 - 1

# A Kaldi archive has no header, so a table that asrlm creates records the archive's LM weight in a
# symbol that no arc uses, such as `#lm-weight=14`.
_LM_WEIGHT_PREFIX = "#lm-weight="
_LM_WEIGHT_SYMBOL = re.compile(rf"\n{_LM_WEIGHT_PREFIX}(\d+(?:\.\d+)?(?:e[-+]\d\d)?)\n", re.A)
_UNSPACED_SYMBOL = "#unspaced"  # Likewise: the words are printed without spaces between them.
_VALID_LINES = re.compile(rb"(?:\s*+\S++[ \t]++\d{1,10}+[ \t]*+\n)*+\s*+")


class SymbolTable:
    """A mapping between words and integer ids. Id 0 is epsilon, whatever the file calls it."""

    def __init__(self, path: PathLike, words: dict[int, str] | None = None) -> None:
        """Wrap `words` (by id), or without it start a new table that grows as words are added."""
        self.path = path
        self.is_new = words is None
        self.words = (words or {}) | {0: "<eps>"}

    @classmethod
    def read(cls, path: PathLike) -> "SymbolTable":
        """Read a table. Raise InputError for a malformed line or a duplicate word or id."""
        with open_text(path) as file:
            text = file.read().encode() + b"\n"
        valid_lines = _VALID_LINES.match(text)
        assert valid_lines  # The pattern also matches the empty string.
        offset = valid_lines.end()
        if offset < len(text):
            line = quote_excerpt(text[offset : text.index(b"\n", offset)].decode())
            cause = f"expected a word and its id, like `cat 12`, got {line}"
            raise _make_line_error(path, text, offset, cause)

        fields = text.split()
        symbols = list(map(bytes.decode, fields[::2]))
        symbol_ids = list(map(int, fields[1::2]))
        words = dict(zip(symbol_ids, symbols, strict=True))
        if min(len(words), len(set(symbols))) < len(symbols):
            _check_duplicates(path, text, symbols, symbol_ids)
        if not words:
            raise InputError(f"{path}: the symbol table is empty")
        return cls(path, words)

    @cached_property
    def lm_weight(self) -> float | None:
        """The LM weight that the table records, if asrlm created it."""
        match = _LM_WEIGHT_SYMBOL.search("\n".join(["", *self.words.values(), ""]))
        return float(match[1]) if match else None

    @cached_property
    def separator(self) -> str:
        """The text between printed words, which is empty if the table records so."""
        return "" if _UNSPACED_SYMBOL in self.words.values() else " "

    @cached_property
    def ids(self) -> dict[str, int]:
        """The id of each word."""
        return {word: word_id for word_id, word in self.words.items()}

    def get_or_add_id(self, word: str) -> int:
        """Return the word's id. A missing word is added to a new table, or else is an error."""
        if word not in self.ids:
            if not self.is_new:
                raise InputError(f"the word {word} is not in {self.path}")
            word_id = len(self.words)
            self.ids[word] = word_id
            self.words[word_id] = word
        return self.ids[word]

    def save(self, lm_weight: float, separator: str) -> None:
        """Write a new table to its path, with symbols that record `lm_weight` and `separator`."""
        if not separator:
            self.get_or_add_id(_UNSPACED_SYMBOL)
        self.get_or_add_id(f"{_LM_WEIGHT_PREFIX}{lm_weight:.9g}")
        with open_text_writer(self.path) as write:
            write("".join(f"{word} {word_id}\n" for word_id, word in self.words.items()))


def _check_duplicates(path: PathLike, text: bytes, words: list[str], word_ids: list[int]) -> None:
    """Raise InputError at the first line that conflicts with another. Exact repeats are allowed."""
    word_by_id = dict(zip(word_ids, words, strict=True))
    id_by_word = dict(zip(words, word_ids, strict=True))
    lines = re.finditer(rb"\S+\s+\S+", text)
    for word, word_id, line in zip(words, word_ids, lines, strict=True):
        if word_by_id[word_id] != word:
            cause = f"id {word_id} is also {word_by_id[word_id]}"
            raise _make_line_error(path, text, line.start(), cause)
        if id_by_word[word] != word_id:
            cause = f"{word} also has the id {id_by_word[word]}"
            raise _make_line_error(path, text, line.start(), cause)


def _make_line_error(path: PathLike, text: bytes, offset: int, cause: str) -> InputError:
    line_number = text.count(b"\n", 0, offset) + 1
    return InputError(f"{path}, line {line_number}: {cause}")
