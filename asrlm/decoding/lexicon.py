"""Closed vocabularies: word lists, and lexicons that give the labels of each word."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from asrlm.data.labels import Labels
from asrlm.data.tokens import SEPARATOR_LABELS, SEPARATOR_TOKEN, Token
from asrlm.decoding.search.context import TokenSpec
from asrlm.lm.trie import WORD_BOUNDARY
from asrlm.text.case import fold_case
from asrlm.text.normalisation import make_match_key
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, read_lines

# "lm", a file, words, or a mapping of word to spellings. A spelling is a sequence of labels, or one
# string of labels separated by spaces.
VocabularySource = PathLike | Iterable[str] | Mapping[str, Iterable[str | Sequence[str]]]

_VARIANT_SUFFIX_PATTERN = re.compile(r"(?<=.)\(\d+\)$")  # As in CMUdict's read(2).
_SPECIAL_SYMBOL_PATTERN = re.compile(r"<[^<>]+>|#\d+")  # Such as <eps>, or Kaldi's #0.
_CODE_TERMINATOR = ","


class VocabularyEntry(NamedTuple):
    """A word of a closed vocabulary, with at most one spelling."""

    word: str
    labels: tuple[str, ...]  # The names of the spelling's labels. Empty in a word list.
    location: str  # Where the entry came from, for error messages.


def read_vocabulary(source: VocabularySource) -> list[VocabularyEntry]:
    """Return the entries of a closed vocabulary, or none for "lm", which selects the LM's words.

    A file has `WORD [LABEL...]` lines. Either all of the entries have a spelling or none has.
    """
    if isinstance(source, str) and source == "lm":
        return []
    entries = []
    for fields, location in _iter_rows(source):
        word = _VARIANT_SUFFIX_PATTERN.sub("", fields[0])
        if not _SPECIAL_SYMBOL_PATTERN.fullmatch(word):
            entries.append(VocabularyEntry(word, tuple(fields[1:]), location))
    if not entries:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "`vocabulary`"
        raise InputError(f"{name}: there are no words")

    # One number after every word is an id, as in Kaldi's words.txt, or a count.
    if all(len(entry.labels) == 1 and entry.labels[0].isdecimal() for entry in entries):
        return [entry._replace(labels=()) for entry in entries]
    if any(entry.labels for entry in entries):
        for entry in entries:
            if not entry.labels:
                raise InputError(
                    f"{entry.location}: {entry.word!r} has no spelling, but other words have one"
                )
    return entries


def _iter_rows(source: VocabularySource) -> Iterator[tuple[list[str], str]]:
    """Yield ([word, label, ...], location) for each line, spelling or word of `source`."""
    if isinstance(source, str | os.PathLike):
        path = os.fspath(source)
        for line_number, line in read_lines(source):
            yield line.split(), f"{path}, line {line_number}"
    elif isinstance(source, Mapping):
        for word, spellings in source.items():
            for spelling in [spellings] if isinstance(spellings, str) else spellings:
                labels = spelling.split() if isinstance(spelling, str) else spelling
                yield [word, *labels], f"the spelling of {word!r}"
    else:
        for text in source:
            for word in text.split():
                yield [word], "`vocabulary`"


class Lexicon:
    """A closed vocabulary with explicit spellings, encoded for the search's trie of words.

    Each distinct (label, starts a word, homophone index) in the spellings becomes a letter of the
    trie, numbered from 1, and a token of its label. A label at the start of a word thus differs
    from the same label inside one, so no separator label is needed. The homophone index is 0 except
    on the last label of a spelling that an earlier word also has, where it acts as Kaldi's
    disambiguation symbols do.

    The text of a token is its letter in decimal and a comma. So the search outputs a *code* for
    each word, such as "3,1,7,".

    Attributes:
        words_by_code: The word for each code, as the lexicon writes it.
    """

    def __init__(self, entries: Sequence[VocabularyEntry], labels: Labels) -> None:
        # An exact name takes precedence over a case-folded one.
        self._label_ids = {fold_case(name): label for label, name in enumerate(labels.names)}
        self._label_ids |= {name: label for label, name in enumerate(labels.names)}
        self._tokens = labels.build_tokens()
        # As letters, by the word's match key, which ignores case and most punctuation.
        self._spellings: dict[str, list[list[int]]] = {}
        self.words_by_code: dict[str, str] = {}

        letter_ids: dict[tuple[int, bool, int], int] = {}
        homophone_counts: Counter[tuple[tuple[int, ...], bool]] = Counter()
        pairs = dict.fromkeys((entry.word, self._resolve_spelling(entry)) for entry in entries)
        for word, spelling in pairs:
            word_labels, starts_word = spelling
            letters = []
            for index, label in enumerate(word_labels):
                is_last = index == len(word_labels) - 1
                homophone_index = homophone_counts[spelling] if is_last else 0
                letter_key = (label, starts_word and index == 0, homophone_index)
                letters.append(letter_ids.setdefault(letter_key, len(letter_ids) + 1))
            homophone_counts[spelling] += 1
            self._spellings.setdefault(make_match_key(word), []).append(letters)
            self.words_by_code["".join(map(_format_letter_code, letters))] = word
        self._letter_keys = {letter: letter_key for letter_key, letter in letter_ids.items()}

    @property
    def letter_count(self) -> int:
        """The number of letters, including WORD_BOUNDARY (0) and a last one that is in no word."""
        return len(self._letter_keys) + 2

    def get_letter_spellings(self, word: str) -> list[list[int]]:
        """Return each spelling of `word` as letters of the trie. There are none if it is absent."""
        return self._spellings.get(make_match_key(word), [])

    def get_label_spellings(self, word: str) -> list[list[int]]:
        """Return each spelling of `word` as labels, without leading or trailing separators."""
        return [
            [self._letter_keys[letter][0] for letter in letters]
            for letters in self.get_letter_spellings(word)
        ]

    def encode_spellings(self) -> Array:
        """Return the letters of each word of `words_by_code`, then WORD_BOUNDARY, as int32."""
        letters: list[int] = []
        for code in self.words_by_code:
            letters += map(int, code.split(_CODE_TERMINATOR)[:-1])
            letters.append(WORD_BOUNDARY)
        return np.array(letters, np.int32)

    def build_token_specs(self) -> list[TokenSpec]:
        """Return each label's first token, in label order, followed by a token for each letter.

        A label with no text, such as a separator, keeps its usual first token. That of any other
        label leaves the trie, so the label can be emitted only as one of the lexicon's letters.
        """
        off_trie_token = Token(_CODE_TERMINATOR.encode(), False)
        unused_letter = self.letter_count - 1
        specs = []
        for label, token in enumerate(self._tokens):
            if token.text:
                specs.append(TokenSpec(label, off_trie_token, [unused_letter]))
            else:
                specs.append(TokenSpec(label, token, []))
        for letter, (label, starts_word, _) in self._letter_keys.items():
            token = Token(_format_letter_code(letter).encode(), starts_word)
            specs.append(TokenSpec(label, token, [letter]))
        return specs

    def _resolve_spelling(self, entry: VocabularyEntry) -> tuple[tuple[int, ...], bool]:
        """Return the entry's labels without outer separators, and whether the first starts a word.

        It does unless the spelling begins or ends with a separator, which then marks the boundary.
        """
        labels = [self._find_label(name, entry.location) for name in entry.labels]
        text_indices = [index for index, label in enumerate(labels) if self._tokens[label].text]
        if not text_indices:
            raise InputError(f"{entry.location}: the spelling of {entry.word!r} has no letters")
        has_separator = SEPARATOR_TOKEN in (self._tokens[labels[0]], self._tokens[labels[-1]])
        return tuple(labels[text_indices[0] : text_indices[-1] + 1]), not has_separator

    def _find_label(self, name: str, location: str) -> int:
        """Return the label with this name in any case. All separator names are equivalent."""
        equivalent_names = [name, fold_case(name)]
        if name in SEPARATOR_LABELS:
            equivalent_names += SEPARATOR_LABELS
        for equivalent_name in equivalent_names:
            if equivalent_name in self._label_ids:
                return self._label_ids[equivalent_name]
        raise InputError(f"{location}: {name!r} is not a label; expected a word, then its labels")


def _format_letter_code(letter: int) -> str:
    return f"{letter}{_CODE_TERMINATOR}"
