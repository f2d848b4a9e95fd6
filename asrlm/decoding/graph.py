"""The decoding graph: labels, an LM and a vocabulary, compiled to the arrays that the search reads.

It has the role of the TLG graph of a WFST decoder, but nothing is composed ahead of time. The token
table (T), the trie of words (L) and the n-gram (G) stay separate, and the search follows all three.

The trie's symbols are *letters*: ids that a lexicon assigns or, without one, the UTF-8 bytes of a
word's match key (its text case-folded, in NFD, with no punctuation but apostrophes). A token's
`key` is its match key. The trie is a field of `OovModel`, even under a closed vocabulary.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np

from asrlm.data.display_forms import DisplayForms
from asrlm.data.labels import Labels
from asrlm.data.tokens import (
    Token,
    TokenMatcher,
    assemble_words,
    has_written_forms,
    is_byte_fallback,
)
from asrlm.decoding.context_graph import (
    build_context_graph,
    collect_display_forms,
    compute_biases,
    expand_hotwords,
)
from asrlm.decoding.hotword import Hotword
from asrlm.decoding.lexicon import Lexicon, VocabularyEntry
from asrlm.decoding.search.context import (
    BYTE_VALUE_COUNT,
    ContextGraph,
    Grammar,
    TokenSpec,
    TokenTable,
)
from asrlm.decoding.search.state import MAX_READING_ENTRIES, NONE, READINGS_DTYPE
from asrlm.decoding.token_lm import map_labels_to_lm_words
from asrlm.lm.ngram.base import BackoffLM
from asrlm.lm.ngram.model import NgramLM
from asrlm.lm.ngram.oov_model import OovModel
from asrlm.lm.trie import build_trie, compute_key_steps, encode_words
from asrlm.runtime.garbage_collection import pause_garbage_collection
from asrlm.text.case import to_lower_case
from asrlm.text.normalisation import fold_text, make_match_key
from asrlm.text.scripts import is_unsegmented_cjk, join_words
from asrlm.text.verbalisation.readings import ABBREVIATIONS, count_spoken_words
from asrlm.text.vocabulary import SPECIAL_TOKENS, UNK, Vocabulary
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

_COVERAGE_SAMPLE_SIZE = 2000  # Words.
_MIN_COVERAGE = 0.1  # A lower `_Coverage.fraction` raises InputError.
_MAX_FILLER_LABELS = 16
_COMMON_FILLERS = (b"", b".", b",", b"?", b"!", b"-", b'"')
_MAX_CACHED_READINGS = 4096  # Words.


class HotwordBiasing(NamedTuple):
    """The parts of a search that depend on its hotwords."""

    oov_model: OovModel  # Under a closed vocabulary, its trie includes the hotwords' words.
    context_graph: ContextGraph
    display_forms: DisplayForms  # The word separator, and the text that each hotword is output as.
    hotword_count: int  # Excludes the hotwords that cannot be spelt.


class _Coverage(NamedTuple):
    """How well the labels match an LM or a vocabulary."""

    fraction: float
    description: str


class DecodingGraph:
    """The search's view of one set of labels, LM and vocabulary, without hotwords.

    Args:
        labels: One label for each column of the emissions, with a resolved blank.
        lm: The n-gram, or None.
        is_token_lm: Whether the vocabulary of `lm` consists of labels instead of words.
        vocabulary: None for an open vocabulary, or the entries of a closed one. An empty sequence
            closes it to the LM's words.

    Attributes:
        word_lm: `lm` if it is over words, otherwise None.
        tokens: The text and word-boundary flags of each label.
        lexicon: The vocabulary's spellings, or None if it has none.
        word_separator: The string between output words.
        may_be_unspaced: Whether `select_variant` depends on the utterance.
        has_written_forms: Whether the search sums the variants of a word in case and punctuation.
        counts_spoken_words: Whether a word such as `24` gets a word bonus for each spoken word.
        get_readings: Returns the READINGS_DTYPE record of a variant key. It is memoised.

    Raises:
        InputError: The labels, LM and vocabulary are incompatible.
    """

    def __init__(
        self,
        labels: Labels,
        lm: BackoffLM | None,
        is_token_lm: bool,
        vocabulary: Sequence[VocabularyEntry] | None,
    ) -> None:
        assert labels.blank is not None
        self.labels = labels
        self.scheme = labels.scheme
        self.tokens = labels.build_tokens()
        self._token_keys = [token.key for token in self.tokens]
        self.token_matcher = TokenMatcher(self._token_keys)
        self.word_separator = "" if self.scheme.is_unspaced else " "

        self.lm = lm
        self.word_lm = None if is_token_lm else lm
        self._token_lm_ids = None
        if lm is not None and is_token_lm:
            self._token_lm_ids = map_labels_to_lm_words(lm, labels)

        self._vocabulary = vocabulary
        self._listed_words = [entry.word for entry in vocabulary or ()]
        # Either all entries have a spelling or none has.
        self.lexicon = Lexicon(vocabulary, labels) if vocabulary and vocabulary[0].labels else None

        self.may_be_unspaced = self.scheme.may_be_unspaced and self.lexicon is None

        # In the other configurations, each label or each spelling has a meaning of its own.
        self.has_written_forms = (
            not (self.lexicon or self._token_lm_ids)
            and not (self.scheme.is_unspaced or self.scheme.is_phonemic)
            and has_written_forms(self.tokens)
        )
        has_readings = self.has_written_forms and self.word_lm is not None and vocabulary is None
        self.counts_spoken_words = (
            has_readings and self._word_lm_or_null.word_index.has_english_numbers
        )
        self.get_readings = lru_cache(_MAX_CACHED_READINGS)(self._encode_readings)

        self.grammar = Grammar(
            # A placeholder if `lm` is None, or is a KenLM binary, which Python queries.
            store=(lm if isinstance(lm, NgramLM) else _get_null_lm()).store,
            start_state=0 if lm is None else lm.start_state,
            is_closed_vocabulary=vocabulary is not None,
            has_word_lm=self.word_lm is not None,
            separator_word=self._token_lm_ids.separator if self._token_lm_ids else NONE,
            has_readings=has_readings,
            abbreviation_hashes=_hash_keys(ABBREVIATIONS if has_readings else ()),
        )
        self._check_compatibility()
        specs = self._build_token_specs()
        self.token_table = TokenTable.from_specs(
            specs, len(labels.names), labels.blank, self.has_written_forms
        )

    def select_variant(self, greedy_text: str) -> "DecodingGraph":
        """Return the graph for an utterance: this one, or one whose CJK labels are each a word."""
        is_unspaced = self.may_be_unspaced and is_unsegmented_cjk(greedy_text)
        return self._unspaced_variant if is_unspaced else self

    def format_labels(self, labels: Iterable[int]) -> str:
        """Return the text that a sequence of labels outputs. A blank outputs nothing."""
        words = assemble_words(self.tokens[label] for label in labels)
        return join_words(words, self.word_separator)

    @cached_property
    def _unspaced_variant(self) -> "DecodingGraph":
        labels = replace(self.labels, is_unspaced=True)
        return DecodingGraph(labels, self.lm, self._token_lm_ids is not None, self._vocabulary)

    def spell_word(self, word: str) -> Sequence[Sequence[int]]:
        """Return each spelling of `word` as letters of the trie, or none if it is unspellable."""
        if self.lexicon is not None:
            return self.lexicon.get_letter_spellings(word)
        key = make_match_key(word).encode(errors="replace")
        return [key] if key and self.token_matcher.can_spell(key) else []

    @pause_garbage_collection()
    def compile_hotwords(self, hotwords: Sequence[Hotword], lm_weight: float) -> HotwordBiasing:
        """Build the context graph of `hotwords`, and add their words to a closed word list."""
        spell_word = cache(self.spell_word)
        phrases = expand_hotwords(hotwords, spell_word, self.scheme.is_unspaced)
        oov_model = self._oov_model
        is_open = not self.grammar.is_closed_vocabulary
        if not is_open and self.lexicon is None:
            missing_words = [
                word
                for phrase in phrases
                if not phrase.is_penalised
                for word in phrase.words
                if not self._is_in_vocabulary(word)
            ]
            if missing_words:
                oov_model = self._build_word_list_model(missing_words)

        # The LM's cost for rare words is compensated only under an open vocabulary.
        word_index = self.word_lm.word_index if is_open and self.word_lm is not None else None
        biases = compute_biases(phrases, word_index, lm_weight)
        letter_count = len(oov_model.letter_classes)
        context_graph = build_context_graph(
            phrases, biases, spell_word, letter_count, matches_infixes=is_open
        )
        return HotwordBiasing(
            oov_model=oov_model,
            context_graph=context_graph,
            display_forms=DisplayForms(self.word_separator, collect_display_forms(phrases)),
            hotword_count=len({phrase.hotword for phrase in phrases}),
        )

    def _encode_readings(self, key: str) -> Array:
        """Return as many readings of a word as fit in one record. `key_hash` is left as 0."""
        words: list[int] = []
        spelling_scores: list[float] = []
        letter_scores: list[float] = []
        word_index = self._word_lm_or_null.word_index
        for reading in word_index.look_up_readings(key):
            length = min(len(reading.words), MAX_READING_ENTRIES - 1)
            if len(words) + length < MAX_READING_ENTRIES:
                words += [*reading.word_ids[:length].tolist(), NONE]
                spelling_scores += [*reading.spelling_scores[:length].tolist(), 0.0]
                # An abbreviation must not gain from the letters that the model did not output.
                output_words = [key] if key.isalpha() else reading.words[:length]
                letter_scores += [0.0] * length + [word_index.score_letters(output_words)]
        record = np.zeros((), READINGS_DTYPE)
        record["spoken_word_count"] = count_spoken_words(key) if self.counts_spoken_words else 1
        record["entry_count"] = len(words)
        record["words"][: len(words)] = words
        record["spelling_scores"][: len(words)] = spelling_scores
        record["letter_scores"][: len(words)] = letter_scores
        return record

    @cached_property
    def punctuated_token_matcher(self) -> TokenMatcher:
        """Matches the labels to a variant key, which unlike a match key has inner punctuation."""
        texts = (token.text.decode(errors="surrogateescape") for token in self.tokens)
        return TokenMatcher(fold_text(text).encode(errors="surrogateescape") for text in texts)

    @cached_property
    def lower_case_words(self) -> frozenset[str]:
        """The lower-case words that have a label of their own, and so are unlikely to be names."""
        texts = (token.text.decode(errors="replace") for token in self.tokens if token.starts_word)
        return frozenset(filter(str.islower, texts))

    @cached_property
    def filler_labels(self) -> list[int]:
        """The labels that a forced alignment allows between words: separators, then punctuation."""
        labels = [
            label
            for label, token in enumerate(self.tokens)
            if not token.key
            and (token.text or token.starts_word)
            and not is_byte_fallback(self.labels.names[label])
        ]
        texts = {label: self.tokens[label].text for label in labels}
        labels.sort(key=lambda label: (texts[label] not in _COMMON_FILLERS, len(texts[label])))
        return labels[:_MAX_FILLER_LABELS]

    def describe(self) -> list[str]:
        """Return one line each on the labels, blank, separator, case, LM and vocabulary."""
        names = self.labels.names
        blank = self.token_table.blank
        separator = repr(self.scheme.separator) if self.scheme.separator else "none"
        case = "capitals, printed in lower case" if self.scheme.is_upper_case else "kept"
        lm = "none"
        if self.lm is not None:
            lm = f"{self.lm!r}; {self._measure_lm_coverage().description}"
        if self._listed_words:
            vocabulary = f"closed, {len(self._listed_word_set):,} words"
        elif self.grammar.is_closed_vocabulary:
            vocabulary = "the LM's words"
        else:
            vocabulary = "open"
        return [
            f"labels: {len(names):,}, {self.scheme.name}",
            f"blank: {blank} ({names[blank]!r})",
            f"separator: {separator}",
            f"case: {case}; the LM is matched without regard to it",
            f"LM: {lm}",
            f"vocabulary: {vocabulary}",
        ]

    def _check_compatibility(self) -> None:
        """Raise InputError for a combination that the search would accept but decode wrongly."""
        has_word_lm = self.word_lm is not None
        has_listed_words = bool(self._listed_words)
        if self.grammar.is_closed_vocabulary and not has_listed_words and not has_word_lm:
            raise InputError("`vocabulary='lm'` requires an LM of words")
        if self.scheme.is_phonemic and self.lexicon is None and (has_word_lm or has_listed_words):
            raise InputError(
                "the labels are phonemes, so words need a lexicon; pass one with `vocabulary`, or "
                "use an LM of phonemes or `lm=None`"
            )
        if has_listed_words:
            sample = self._listed_words[:_COVERAGE_SAMPLE_SIZE]
            coverage = self._measure_word_coverage(sample, "the first {:,} words")
            if coverage.fraction < _MIN_COVERAGE:
                raise InputError(f"{coverage.description} of `vocabulary`")
        # A word list can be a small subset of a word LM's vocabulary.
        if not (has_listed_words and has_word_lm):
            coverage = self._measure_lm_coverage()
            if coverage.fraction < _MIN_COVERAGE:
                raise InputError(
                    f"{coverage.description}; use an LM in the acoustic model's language, or "
                    "`lm=None`"
                )

    def _measure_lm_coverage(self) -> _Coverage:
        """Return the fraction of the labels in a token-level LM, or of spellable LM words."""
        if self._token_lm_ids is None:
            words = [] if self.lm is None else self.lm.word_index.keys[:_COVERAGE_SAMPLE_SIZE]
            return self._measure_word_coverage(words, "the LM's {:,} likeliest words")
        pairs = zip(self._token_lm_ids.by_label, self.tokens, strict=True)
        lm_words = [lm_word for lm_word, token in pairs if token.key]
        fraction = sum(lm_word != UNK for lm_word in lm_words) / max(len(lm_words), 1)
        description = f"the LM is of labels, and knows {fraction:.0%} of these {len(lm_words):,}"
        return _Coverage(fraction, description)

    def _measure_word_coverage(self, words: Sequence[str], sample_template: str) -> _Coverage:
        """Return the fraction of `words` that can be spelt. The template takes their number."""
        words = [word for word in words if word]
        spellable_count = sum(1 for word in words if self.spell_word(word))
        fraction = spellable_count / len(words) if words else 1.0
        subject = "the labels can spell" if self.lexicon is None else "the lexicon has"
        sample = sample_template.format(len(words))
        return _Coverage(fraction, f"{subject} {fraction:.0%} of {sample}")

    def _build_token_specs(self) -> list[TokenSpec]:
        """Return each label's first token, in label order, then the labels' further tokens."""
        if self.lexicon is not None:
            specs = self.lexicon.build_token_specs()
        else:
            specs = list(map(TokenSpec, count(), self.tokens, self._token_keys))
            if self.scheme.is_unspaced and self._can_segment_words:
                # Every character is a word. Let it also start or continue a longer one, so that
                # the LM or the word list decides where words end.
                for label, token in enumerate(self.tokens):
                    if token.key and token.starts_word and token.ends_word:
                        specs[label] = specs[label]._replace(token=Token(token.text, True))
                        specs.append(specs[label]._replace(token=Token(token.text, False)))
        if self._token_lm_ids is not None:
            lm_words = self._token_lm_ids.by_label
            # The LM scores every label that has text, except punctuation that it does not know.
            is_scored = [
                bool(token.text) and (bool(token.key) or lm_word != UNK)
                for token, lm_word in zip(self.tokens, lm_words, strict=True)
            ]
            specs = [
                spec._replace(lm_word=lm_words[spec.label]) if is_scored[spec.label] else spec
                for spec in specs
            ]
        return specs

    @property
    def _can_segment_words(self) -> bool:
        """Whether a word list, or an LM that is not English, has words of an unspaced script."""
        has_foreign_lm = self.word_lm is not None and not self.word_lm.is_english
        return has_foreign_lm or bool(self._listed_words)

    @property
    def _word_lm_or_null(self) -> BackoffLM:
        return _get_null_lm() if self.word_lm is None else self.word_lm

    @cached_property
    def _oov_model(self) -> OovModel:
        """The trie of words and the scoring of OOVs, without any hotwords."""
        if self.lexicon is not None:
            words = list(self.lexicon.words_by_code.values())
            letters = self.lexicon.encode_spellings()
            return self._build_closed_model(words, letters, self.lexicon.letter_count)
        if self._listed_words:
            return self._build_word_list_model([])
        word_index = self._word_lm_or_null.word_index
        if self.grammar.has_readings:
            return word_index.written_oov_model
        if not self.grammar.is_closed_vocabulary:
            return word_index.oov_model
        keys, word_ids, log_probs, _ = word_index.word_list
        trie = build_trie(encode_words(keys), word_ids, log_probs)
        return _make_closed_oov_model(trie, BYTE_VALUE_COUNT)

    @cached_property
    def _listed_word_set(self) -> set[str]:
        return set(self._listed_words)

    def _is_in_vocabulary(self, word: str) -> bool:
        """Return whether the closed vocabulary, the word list or else the LM's, contains `word`."""
        if self._listed_words:
            return word in self._listed_word_set
        return self.lm is not None and word in self.lm

    def _build_word_list_model(self, extra_words: list[str]) -> OovModel:
        """Return a model that is closed to `extra_words` and the word list, or the LM's words."""
        words = self._listed_words or self._word_lm_or_null.vocabulary.words[len(SPECIAL_TOKENS) :]
        words = [*words, *extra_words]
        letters = encode_words([make_match_key(word) for word in words])
        return self._build_closed_model(words, letters, BYTE_VALUE_COUNT)

    def _build_closed_model(self, words: list[str], letters: Array, letter_count: int) -> OovModel:
        """Return a model that is closed to `words`. A word that the LM lacks is scored as <unk>.

        `letters` holds the spelling of each word, followed by WORD_BOUNDARY (0).
        """
        word_index = self._word_lm_or_null.word_index
        word_ids, _ = word_index.look_up_words(list(map(to_lower_case, words)))
        trie = build_trie(letters, word_ids, word_index.unigrams[word_ids])
        return _make_closed_oov_model(trie, letter_count)


def _hash_keys(keys: Iterable[str]) -> Array:
    """Return the hash that the search computes for each variant key."""
    _, increments = compute_key_steps([key.encode() for key in keys])
    return increments


def _make_closed_oov_model(trie: Array, letter_count: int) -> OovModel:
    """Return an OOV model under which every word outside `trie` has probability 0."""
    return OovModel.from_trie_without_penalty(trie, letter_count)._replace(unk_log_prob=-math.inf)


@cache
def _get_null_lm() -> NgramLM:
    """Return an LM that gives every word a log-probability of 0."""
    return NgramLM.from_unigrams(Vocabulary(SPECIAL_TOKENS), np.zeros(len(SPECIAL_TOKENS)))
