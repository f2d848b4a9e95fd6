"""The read-only inputs of a search: tokens, the trie of words, the LM, hotwords and options.

Three kinds of symbol are distinguished:

- A *label* is a column of the emissions.
- A *token* is one interpretation of a label: its text, and whether it starts or ends a word. A
  label usually has one token. Any others are its *alternatives*: under a lexicon, they distinguish
  word-initial from word-internal uses, and homophones from each other; in an unspaced script, they
  let a character either start a word or continue one.
- A *letter* is a symbol of the trie of words and of the context graph: a UTF-8 byte of the word's
  match key (its text case-folded, in NFD, with no punctuation but apostrophes) or, under a
  lexicon, an id that the lexicon assigns.

Labels that have case, punctuation or digits give *written forms*: see written_words.py.

Scores and the fields marked "Log" are natural logs.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from asrlm.data.tokens import SEPARATOR_TOKEN, Token
from asrlm.decoding.search.state import NONE
from asrlm.lm.ngram.oov_model import OovModel
from asrlm.lm.ngram.store import Store
from asrlm.lm.trie import compute_key_steps
from asrlm.text.normalisation import fold_text, is_numeral_character, is_silent_mark
from asrlm.utils.arrays import Array, make_record_dtype

BYTE_VALUE_COUNT = 256

# The look-ahead of each digit or symbol, and that of a zero, which seldom adds a spoken word.
_NUMERAL_SCORE = -3.5
_ZERO_SCORE = -1.0

TOKEN_DTYPE = make_record_dtype(
    # Appending the token maps a hypothesis's `prefix_hash` h to h * multiplier + increment. The
    # hash is a polynomial in the text, so it does not depend on how a word was tokenised.
    hash_multiplier=np.int64,
    hash_increment=np.int64,
    # The same map for the trie, which is a hash table whose keys are polynomial hashes of each
    # prefix's letters. `trie_increment` is 0 if the token has no letters.
    trie_multiplier=np.int64,
    trie_increment=np.int64,
    # The token's slices of `TokenTable.text` and of `TokenTable.letters`.
    text_start=np.int32,
    text_end=np.int32,
    letters_start=np.int32,
    letters_end=np.int32,
    # The token's slice of `TokenTable.key_symbols`. This field and the others that describe
    # punctuation and numerals are 0 unless the table has written forms.
    key_start=np.int32,
    key_end=np.int32,
    # The token's word id in a token-level LM, or NONE if no such LM scores it.
    lm_word=np.int64,
    # The index of the next token of the same label, or NONE.
    next_alternative=np.int32,
    # Log, <= 0: the look-ahead of the token's digits and symbols, which the trie cannot supply.
    numeral_score=np.float32,
    # Whether the token's text is all silent punctuation, and whether it ends with some.
    is_punctuation=np.bool_,
    ends_with_punctuation=np.bool_,
    # Whether a word boundary precedes the token, and whether one follows it.
    starts_word=np.bool_,
    ends_word=np.bool_,
    # Set on a label's first token: whether a word can end immediately before the label.
    can_follow_word_end=np.bool_,
)

CONTEXT_STATE_DTYPE = make_record_dtype(
    # Log: the total bias of the hotwords that are completed on entering the state.
    match_score=np.float32,
    # Probability factor, >= 1: multiplies a hypothesis's probability for pruning only, so that a
    # partial match of a hotword with a positive bias survives until it is complete.
    beam_factor=np.float32,
    # Log, >= 0: widens the beams for all hypotheses while the best one is in this state, a partial
    # match of a hotword with a negative bias, so that its competitors survive until the penalty.
    penalty_margin=np.float32,
)
CONTEXT_ROOT = 0  # The context-graph state between words, with no partial match.


class TokenSpec(NamedTuple):
    """The description of one token, from which `TokenTable.from_specs` builds its record."""

    label: int
    token: Token  # The text and the word-boundary flags.
    letters: Sequence[int]  # The token's path in the trie of words.
    lm_word: int = NONE  # The token's word id in a token-level LM.


class TokenTable(NamedTuple):
    """The tokens of all labels, as flat arrays."""

    # TOKEN_DTYPE. Element i <= end_label is the first token of label i. The alternatives follow.
    tokens: Array
    # uint8: the UTF-8 texts of the tokens, concatenated.
    text: Array
    # int32: the letters of the tokens, concatenated.
    letters: Array
    # int16: the UTF-8 bytes of the tokens' case-folded texts, negated in silent punctuation.
    key_symbols: Array
    # Whether the written variants of a word are summed, and punctuation is no word of its own.
    has_written_forms: bool
    blank: int
    # A virtual word separator that is emitted after the last frame, to end the last word. It
    # follows the model's labels, so it also equals their number.
    end_label: int
    max_tokens_per_label: int

    @classmethod
    def from_specs(
        cls, specs: Sequence[TokenSpec], label_count: int, blank: int, has_written_forms: bool
    ) -> Self:
        """Build the table from each label's first token, in label order, then any alternatives."""
        end_spec = TokenSpec(label=label_count, token=SEPARATOR_TOKEN, letters=b"")
        specs = [*specs[:label_count], end_spec, *specs[label_count:]]
        labels = [spec.label for spec in specs]
        texts = [spec.token.text for spec in specs]
        letters = [spec.letters for spec in specs]

        tokens = np.zeros(len(specs), TOKEN_DTYPE)
        tokens["starts_word"] = [spec.token.starts_word for spec in specs]
        tokens["ends_word"] = [spec.token.ends_word for spec in specs]
        tokens["lm_word"] = [spec.lm_word for spec in specs]
        tokens["text_start"], tokens["text_end"] = _compute_slice_bounds(texts)
        tokens["letters_start"], tokens["letters_end"] = _compute_slice_bounds(letters)

        # A token-level LM scores two tokenisations of a word differently, so they must not merge:
        # hash the token's index, offset past the byte values, instead of its text.
        hashed_symbols = [
            spec.token.text if spec.lm_word == NONE else [BYTE_VALUE_COUNT + index]
            for index, spec in enumerate(specs)
        ]
        tokens["hash_multiplier"], tokens["hash_increment"] = compute_key_steps(hashed_symbols)
        tokens["trie_multiplier"], tokens["trie_increment"] = compute_key_steps(letters)

        tokens["next_alternative"] = NONE
        for index in range(label_count + 1, len(specs)):
            first_token = tokens[labels[index]]
            tokens[index]["next_alternative"] = first_token["next_alternative"]
            first_token["next_alternative"] = index

        # The weighted `bincount` counts each label's tokens that start a word. If the labels mark
        # word ends instead, any label can follow the end of a word.
        has_word_start_token = np.bincount(labels, tokens["starts_word"], len(tokens)) > 0
        tokens["can_follow_word_end"] = has_word_start_token | tokens["ends_word"].any()
        tokens["can_follow_word_end"][blank] = False

        key_symbols = _describe_written_tokens(tokens, texts) if has_written_forms else []
        return cls(
            tokens=tokens,
            text=np.array(bytearray(b"".join(texts))),
            letters=np.array(list(chain.from_iterable(letters)), np.int32),
            key_symbols=np.array(key_symbols, np.int16),
            has_written_forms=has_written_forms,
            blank=blank,
            end_label=label_count,
            max_tokens_per_label=int(np.bincount(labels).max()),
        )


class Grammar(NamedTuple):
    """The n-gram LM and how the search applies it."""

    # The n-gram's arrays. A placeholder if there is no LM, or if it is external: a KenLM binary,
    # which only Python can query.
    store: Store
    start_state: int  # The LM state after <s>.
    is_closed_vocabulary: bool  # Whether only the words of the trie can be output.
    has_word_lm: bool  # Whether the LM scores words. If not, it scores tokens, or there is none.
    separator_word: int  # The id of the word separator in a token-level LM, or NONE.
    has_readings: bool  # Whether the LM scores a word such as `$2.50` as its spoken words.
    abbreviation_hashes: Array  # int64: the hashes of the variant keys of `Mr.` and the like.


class ContextGraph(NamedTuple):
    """The Aho-Corasick automaton of the hotwords. It has no states if there are no hotwords."""

    transitions: Array  # int32 [states, letter classes]: the next state, failure arcs included.
    letter_classes: Array  # int32 [letters]: each letter's column in `transitions`.
    states: Array  # CONTEXT_STATE_DTYPE


EMPTY_CONTEXT_GRAPH = ContextGraph(
    transitions=np.empty((0, 0), np.int32),
    letter_classes=np.empty(0, np.int32),
    states=np.empty(0, CONTEXT_STATE_DTYPE),
)


class PruningThresholds(NamedTuple):
    """The configured limits. The beams are adjusted on each frame, in `SearchState.status`."""

    cutoff_ratio: float  # exp(-beam): hypotheses below this fraction of the best are pruned.
    token_beam: float  # Log: labels further than this below their frame's best label are pruned.
    max_hypotheses: int  # The maximum number of active hypotheses (Kaldi's max-active).


class SearchContext(NamedTuple):
    """Everything that the search kernel reads and never writes. Threads can share one."""

    token_table: TokenTable
    # Holds the trie of in-vocabulary words, with their unigram look-ahead scores, as well as the
    # letter trigrams that give a word outside the vocabulary its spelling score.
    oov_model: OovModel
    grammar: Grammar
    context_graph: ContextGraph
    lm_weight: float  # Multiplies the n-gram and spelling scores.
    internal_lm_scale: float  # The subtracted letter-trigram score has this fraction of lm_weight.
    word_bonus: float  # Log: added for each spoken word.
    thresholds: PruningThresholds
    steps_per_frame: int  # The increase of `status.frame` in a frame: 1, except in transducer.py.


def _describe_written_tokens(tokens: Array, texts: Sequence[bytes]) -> list[int]:
    """Set the fields of `tokens` for written forms, and return `TokenTable.key_symbols`."""
    symbols_by_token = [list(text.lower()) for text in texts]
    for index, text in enumerate(texts):
        if text.isalpha() or not text:
            continue
        symbols: list[int] = []
        numeral_score = 0.0
        # The bytes of a partial character pass through unchanged, as surrogates.
        for character in fold_text(text.decode(errors="surrogateescape")):
            encoded = character.encode(errors="surrogateescape")
            is_partial = len(encoded) == 1 and not character.isascii()
            sign = -1 if is_silent_mark(character) and not is_partial else 1
            symbols += [sign * byte for byte in encoded]
            if is_numeral_character(character):
                numeral_score += _ZERO_SCORE if character == "0" else _NUMERAL_SCORE
        symbols_by_token[index] = symbols
        tokens["numeral_score"][index] = numeral_score
        tokens["is_punctuation"][index] = max(symbols) < 0
        tokens["ends_with_punctuation"][index] = symbols[-1] < 0
    tokens["key_start"], tokens["key_end"] = _compute_slice_bounds(symbols_by_token)
    return list(chain.from_iterable(symbols_by_token))


def _compute_slice_bounds(sequences: Sequence[Sequence[int]]) -> tuple[Array, Array]:
    """Return the start and end offsets of the sequences in their concatenation."""
    offsets = np.cumsum([0, *map(len, sequences)])
    return offsets[:-1], offsets[1:]
