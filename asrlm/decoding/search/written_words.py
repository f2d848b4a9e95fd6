"""The identity and the readings of a word, for labels that have case, punctuation or digits.

`The`, `the,` and `"the` are *variants* of one word: they have the same variant key (see
`make_variant_key`). They stay separate hypotheses until the word ends, and then share one arc.

Most words are spoken as they are spelt, and the trie gives their LM word id. The others (`$2.50`,
`well-known`, `Mr.`) have one or more *readings*, each a sequence of LM words, which only Python can
compute. The kernel requests them as it requests the scores of an external LM.
"""

from typing import NamedTuple

import numpy as np

from asrlm.decoding.search.context import SearchContext
from asrlm.decoding.search.state import NONE, SearchState, get_first_slot, get_previous_in_word
from asrlm.lm.trie import HASH_BASE
from asrlm.runtime.jit import inline, multiply_add

# Punctuation that is part of the number that it precedes, as it is stored in `key_symbols`.
_MINUS_SIGN = -ord("-")
_DECIMAL_POINT = -ord(".")
_FIRST_DIGIT = ord("0")
_LAST_DIGIT = ord("9")


class VariantKey(NamedTuple):
    """What a written word has in common with its variants."""

    key_hash: int  # The polynomial hash of the bytes of its variant key.
    has_letters: bool  # Whether its match key is not empty. That of `&` is.
    needs_readings: bool  # Whether its spoken form can differ from its match key.


@inline
def compute_variant_key(state: SearchState, context: SearchContext, word_end: int) -> VariantKey:
    """Return the key of the word that ends at the backpointer `word_end`, reading it backwards."""
    token_table = context.token_table
    key_hash = 0
    suffix_hash = 0  # Unlike `key_hash`, it includes punctuation that may turn out to be leading.
    multiplier = 1
    next_symbol = 0  # The symbol after the current one, or 0 within the trailing punctuation.
    has_letters = False
    needs_readings = False
    index = word_end
    while index != NONE:
        token = token_table.tokens[state.lattice.backpointers[index].token]
        has_letters |= token.letters_end > token.letters_start
        needs_readings |= token.numeral_score < 0
        for offset in range(token.key_end - 1, token.key_start - 1, -1):
            symbol = token_table.key_symbols[offset]
            if symbol < 0 and next_symbol == 0:
                continue
            suffix_hash = multiply_add(abs(symbol), multiplier, suffix_hash)
            multiplier = multiply_add(multiplier, HASH_BASE, 0)
            is_sign = symbol in (_MINUS_SIGN, _DECIMAL_POINT)
            if symbol > 0 or (is_sign and _FIRST_DIGIT <= next_symbol <= _LAST_DIGIT):
                key_hash = suffix_hash
                needs_readings |= next_symbol < 0  # The word has inner punctuation.
            next_symbol = symbol
        index = get_previous_in_word(state.lattice.backpointers, index)
    needs_readings |= _is_abbreviation(context, key_hash)
    return VariantKey(key_hash, has_letters, needs_readings)


@inline
def _is_abbreviation(context: SearchContext, key_hash: int) -> bool:
    is_found = np.False_
    for abbreviation_hash in context.grammar.abbreviation_hashes:
        is_found |= abbreviation_hash == key_hash
    return bool(is_found)


@inline
def find_readings(state: SearchState, key_hash: int, word_end: int) -> int:
    """Return the slot of a word in `state.readings`, or NONE after requesting it from Python.

    One word is requested at a time. The table is direct-mapped, so a word can be evicted at once,
    but by then its arc has been added or its LM queries have advanced.
    """
    slot = get_first_slot(state.readings, key_hash, 0, 0)
    if state.readings[slot].key_hash == key_hash:
        return slot
    status = state.status[0]
    if not status.has_pending_word:
        status.has_pending_word = True
        status.pending_word_end = word_end
        status.pending_word_slot = slot
        status.pending_word_hash = key_hash
    return NONE
