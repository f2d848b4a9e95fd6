"""A prefix trie of words, stored as an open-addressing hash table of the prefixes.

The key of a prefix is a polynomial rolling hash of its letters, and its node is its slot in the
table. Appending any sequence of letters to a prefix is one multiply-add on its key, so the search
follows a multi-letter token with a single look-up.

A letter is a positive integer: a UTF-8 byte, or a label id if a lexicon spells words in labels.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from asrlm.runtime.hashing import hash_pair_32
from asrlm.runtime.jit import inline, kernel, multiply_add, prefetch
from asrlm.utils.arrays import Array, make_record_dtype

TRIE_ROOT = 0  # The node of the empty prefix.
OFF_TRIE = -1  # The node of every letter sequence that is not a prefix of a word.
NO_WORD = -1  # The word id of a node at which no word ends.
WORD_BOUNDARY = 0  # The letter before and after a word.

HASH_BASE = 0x5851F42D4C957F2D
_EMPTY_KEY = 0
_ROOT_KEY = 1
_NODE_DTYPE = make_record_dtype(
    key=np.int64,  # The hash of the prefix, or _EMPTY_KEY in a free slot.
    look_ahead=np.float32,  # The LM look-ahead: the highest score of a word with this prefix.
    word=np.int32,  # The id of the word that ends here, or NO_WORD.
)


def build_trie(letters: Array, words: Array, scores: Array) -> Array:
    """Return the trie of a list of words, as a structured array of nodes.

    Args:
        letters: The letters of every word, each word followed by WORD_BOUNDARY.
        words: [word_count] word ids. Of words with the same letters, the first is kept.
        scores: [word_count] scores, from which each node's `look_ahead` is computed.
    """
    trie, _ = build_trie_with_end_nodes(letters, words, scores)
    return trie


def build_trie_with_end_nodes(letters: Array, words: Array, scores: Array) -> tuple[Array, Array]:
    """Return the trie as `build_trie` does, and the node at which each word ends."""
    slot_count = len(letters) * 9 // 8 + 16  # Slots stay free even if no prefix is shared.
    trie = np.zeros(slot_count, _NODE_DTYPE)
    end_nodes = np.empty(len(words), np.int32)
    _insert_words(
        trie, letters.astype(np.int32), words.astype(np.int32), scores.astype(np.float32), end_nodes
    )
    return trie, end_nodes


def add_look_ahead(trie: Array, letters: Array, scores: Array) -> Array:
    """Return a copy of `trie` whose look-ahead also covers some words that have no id.

    `letters` and `scores` are as for `build_trie`. Existing nodes keep their indices. If the words
    may not fit in the free slots, `trie` itself is returned.
    """
    if len(letters) >= len(trie) - np.count_nonzero(trie["key"]):
        return trie
    trie = trie.copy()
    words, end_nodes = np.full((2, len(scores)), NO_WORD, np.int32)
    _insert_words(trie, letters.astype(np.int32), words, scores.astype(np.float32), end_nodes)
    return trie


def encode_words(keys: Sequence[str]) -> Array:
    """Return the UTF-8 bytes of the strings as one uint8 array, each followed by WORD_BOUNDARY."""
    return np.frombuffer("\0".join([*keys, ""]).encode(errors="replace"), np.uint8)


def compute_key_steps(sequences: Sequence[Sequence[int]]) -> tuple[Array, Array]:
    """Return the int64 multiplier and increment of each sequence of letters.

    Appending a sequence maps a key k to k * multiplier + increment, modulo 2**64.
    """
    lengths = np.fromiter(map(len, sequences), np.int64)
    ends = lengths.cumsum()
    letters = np.fromiter(chain.from_iterable(sequences), np.uint64)
    powers = np.uint64(HASH_BASE) ** np.arange(lengths.max(initial=0) + 1, dtype=np.uint64)
    following_counts = np.repeat(ends, lengths) - np.arange(1, len(letters) + 1)
    running_sums = np.append(np.uint64(0), (letters * powers[following_counts]).cumsum())
    increments = running_sums[ends] - running_sums[ends - lengths]
    return powers[lengths].view(np.int64), increments.view(np.int64)


@inline
def _get_home_slot(trie: Array, key: int) -> int:
    """Return the first slot to probe for `key`: its 32-bit hash, scaled to the table size."""
    return hash_pair_32(key, 0) * len(trie) >> 32


@inline
def _find_slot(trie: Array, key: int) -> int:
    """Return the slot that holds `key`, or else the free slot at which linear probing stops."""
    slot = _get_home_slot(trie, key)
    while trie[slot].key != key and trie[slot].key != _EMPTY_KEY:
        slot = slot + 1 if slot + 1 < len(trie) else 0
    return slot


@inline
def advance_trie(trie: Array, node: int, multiplier: int, increment: int) -> int:
    """Return the node that a sequence of letters leads to from `node`, or OFF_TRIE.

    `multiplier` and `increment` come from `compute_key_steps`. The empty sequence has increment 0.
    Only the 64-bit keys are compared, never the letters.
    """
    if node == OFF_TRIE or increment == 0:
        return node
    slot = _find_slot(trie, multiply_add(trie[node].key, multiplier, increment))
    return slot if trie[slot].key != _EMPTY_KEY else OFF_TRIE


@inline
def prefetch_trie_node(trie: Array, node: int, multiplier: int, increment: int) -> None:
    """Prefetch the slot that `advance_trie` probes first for the same arguments."""
    key = multiply_add(trie[max(node, TRIE_ROOT)].key, multiplier, increment)
    prefetch(trie, _get_home_slot(trie, key))


@inline
def find_child(trie: Array, node: int, letter: int) -> int:
    """Return the node that one letter leads to from `node`, or OFF_TRIE."""
    return advance_trie(trie, node, HASH_BASE, letter)


@inline
def get_node_word(trie: Array, node: int) -> int:
    """Return the id of the word that ends at `node`, or NO_WORD."""
    return NO_WORD if node == OFF_TRIE else trie[node].word


@kernel
def _insert_words(
    trie: Array, letters: Array, words: Array, scores: Array, end_nodes: Array
) -> None:
    """Insert every prefix of every word into the table `trie`, and fill `end_nodes`.

    A word without letters ends at TRIE_ROOT, which is never given a word id.
    """
    trie[TRIE_ROOT].key = _ROOT_KEY
    trie[TRIE_ROOT].word = NO_WORD
    slot, key = TRIE_ROOT, _ROOT_KEY
    word_index = 0
    for letter in letters:
        if letter == WORD_BOUNDARY:
            if slot != TRIE_ROOT and trie[slot].word == NO_WORD:
                trie[slot].word = words[word_index]
            end_nodes[word_index] = slot
            slot, key = TRIE_ROOT, _ROOT_KEY
            word_index += 1
            continue
        key = multiply_add(key, HASH_BASE, letter)
        slot = _find_slot(trie, key)
        node = trie[slot]
        if node.key == _EMPTY_KEY:
            node.key = key
            node.word = NO_WORD
            node.look_ahead = scores[word_index]
        node.look_ahead = max(node.look_ahead, scores[word_index])
