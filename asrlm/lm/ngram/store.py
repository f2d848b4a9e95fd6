"""A backoff n-gram model as flat arrays: the layout, look-ups, quantisation and the binary file.

The model is a deterministic automaton with failure transitions, like Kaldi's G.fst:

- Every n-gram is an *arc*. It leaves the state of its *context* (its first n - 1 words) and is
  labelled with its last word. The arcs that leave a state are the *successors* of that context.
- An n-gram that has successors or a non-zero backoff weight is also a *state*. State 0, ROOT, is
  the empty context.
- If a state has no arc for a word, the model adds the state's backoff weight and retries in its
  *backoff state*: the longest proper suffix of the context that is a state.

Arcs are sorted by order, then context, then word id. The successors of a state are therefore
contiguous and can be binary-searched, and arc i is the unigram of word i. States are numbered from
1 in the order of their arcs, so a state has a higher id than its prefix and its suffixes, and the
state of an arc is not stored: it is the arc's rank in a bit vector that marks the states.

For example, with the words 0 <unk>, 1 <s>, 2 </s>, 3 a, 4 b and the bigrams "<s> a", "a </s>" and
"a b":

    arc          0      1    2     3  4  5        6         7
    n-gram       <unk>  <s>  </s>  a  b  "<s> a"  "a </s>"  "a b"
    state        -      1    -     2  -  -        -         -

    state_ranks = [[0b1010, 1]]    first_arc = [0, 5, 6, 8]    shorter = [0, 0, 0]
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from asrlm.data.model_file import (
    compute_checksum,
    detect_model_kind,
    make_corruption_error,
    read_model,
    write_model,
)
from asrlm.lm.bundled import get_bundled_path
from asrlm.runtime.jit import count_set_bits, inline, kernel, prefetch
from asrlm.text.vocabulary import BOS, Vocabulary
from asrlm.utils.arrays import Array
from asrlm.utils.files import PathLike

ROOT = 0  # The state of the empty context.
NO_ARC = -1

LN10 = math.log(10)
# ARPA files write a probability of zero as log10 p = -99, which keeps every score finite.
MAX_ABS_LOG10 = 99.0
ZERO_LOG_PROB = -MAX_ABS_LOG10 * LN10
MIN_NONZERO_LOG_PROB = ZERO_LOG_PROB + 1  # Values up to this count as zero, despite rounding.

CODE_BITS = 8  # The width of a quantisation code.
CODEBOOK_SIZE = 1 << CODE_BITS
_CODE_MASK = CODEBOOK_SIZE - 1

RANK_BLOCK_SHIFT = 5  # Each row of `state_ranks` covers 2**5 arcs.
_RANK_BLOCK_MASK = (1 << RANK_BLOCK_SHIFT) - 1

MAX_WORDS = 1 << (31 - CODE_BITS)  # A word id and a code are packed into one int32.
MAX_NGRAMS = 2**31 - 1
MAX_ORDER = 32

_MAX_EAGERLY_VERIFIED_BYTES = 100_000_000  # A larger file is verified when it is first used.


class Store(NamedTuple):
    """The arrays of a backoff n-gram model.

    The field names are the array keys of the binary file, and their order determines its checksum,
    so neither can change. A store is quantised if and only if `backoff_codes` is not empty.

    Attributes:
        arcs: int32 [arc_count]. `word << CODE_BITS | code`, where `code` is the index of the arc's
            log-probability in the codebook. It is ignored unless the store is quantised.
        log_probs: float32 [arc_count], log P(word | context) for each arc. In a quantised store,
            a codebook of CODEBOOK_SIZE values.
        state_ranks: int32 [ceil(arc_count / 32), 2], the bit vector of states and its rank index.
            In row b, bit i of column 0 is set if arc 32 * b + i is a state. Column 1 is the number
            of states before the block, ROOT included, which is the id of the block's first state.
        first_arc: int32 [state_count + 1]. The successors of state s are the arcs in
            `range(first_arc[s], first_arc[s + 1])`, which is empty if s has only a backoff weight.
        shorter: int32 [state_count], the backoff state of each state. That of ROOT is ROOT.
        backoff_codes: uint8 [state_count], the index of each state's backoff weight in the
            codebook. Empty unless the store is quantised.
        backoffs: float32 [state_count], the log backoff weight of each state; 0 for ROOT. In a
            quantised store, a codebook of CODEBOOK_SIZE values.
    """

    arcs: Array
    log_probs: Array
    state_ranks: Array
    first_arc: Array
    shorter: Array
    backoff_codes: Array
    backoffs: Array


# For each field of Store: its dtype, and its shape after the first axis.
_FIELD_DTYPES = ["<i4", "<f4", "<i4", "<i4", "<i4", "|u1", "<f4"]
_FIELD_ROW_SHAPES = [(), (), (2,), (), (), (), ()]


@inline
def get_arc_word(store: Store, arc: int | np.uint32) -> int:
    """Return the id of the last word of the arc's n-gram."""
    return store.arcs[arc] >> CODE_BITS


@inline
def get_arc_log_prob(store: Store, arc: int) -> float:
    """Return log P(word | context) for an arc, as float32."""
    has_codebook = len(store.backoff_codes) > 0
    return store.log_probs[store.arcs[arc] & _CODE_MASK if has_codebook else arc]


@inline
def get_backoff_weight(store: Store, state: int) -> float:
    """Return the log backoff weight of a state, as float32."""
    has_codebook = len(store.backoff_codes) > 0
    return store.backoffs[store.backoff_codes[state] if has_codebook else state]


@inline
def get_arc_state(store: Store, arc: int) -> int:
    """Return the state of the arc's n-gram, or ROOT if that n-gram is not a state."""
    block, bit = arc >> RANK_BLOCK_SHIFT, arc & _RANK_BLOCK_MASK
    state_bits = store.state_ranks[block, 0]
    if not (state_bits >> bit) & 1:
        return ROOT
    return store.state_ranks[block, 1] + count_set_bits(state_bits & ((1 << bit) - 1))


@inline
def get_start_state(store: Store) -> int:
    """Return the state at the start of a sentence, whose context is <s>."""
    return get_arc_state(store, BOS)


@inline
def find_arc(store: Store, state: int, word: int) -> int:
    """Return the successor of `state` that is labelled `word`, or NO_ARC.

    The binary search is branchless, and prefetches both candidates for its next probe.
    """
    if state == ROOT:
        return word
    arc = store.first_arc[state]
    size = store.first_arc[state + 1] - arc
    if size == 0:
        return NO_ARC
    while size > 1:
        half = size >> 1
        prefetch(store.arcs, arc + (half >> 1))
        prefetch(store.arcs, arc + half + (half >> 1))
        arc = arc + half if get_arc_word(store, arc + half) <= word else arc
        size -= half
    return arc if get_arc_word(store, arc) == word else NO_ARC


@inline
def prefetch_state(store: Store, state: int) -> None:
    """Prefetch the per-state entries that `advance_state` reads first."""
    prefetch(store.first_arc, state)
    prefetch(store.shorter, state)
    prefetch(store.backoff_codes, state)


@inline
def prefetch_successors(store: Store, state: int) -> None:
    """Prefetch the middle successor and the backoff state, which `advance_state` reads next.

    This reads the entries that `prefetch_state` requests, so call it some time after that.
    """
    prefetch(store.arcs, (store.first_arc[state] + store.first_arc[state + 1]) >> 1)
    prefetch_state(store, store.shorter[state])


@inline
def advance_state(store: Store, state: int, word: int) -> tuple[float, int]:
    """Return log P(word | state) and the next state.

    The score comes from the longest context that has `word` as a successor. The next state is the
    longest suffix of the extended context that is a state, which can require backing off further.
    """
    log_prob = 0.0
    is_scored = False
    while True:
        prefetch_state(store, store.shorter[state])
        arc = find_arc(store, state, word)
        if arc >= 0:
            if not is_scored:
                log_prob += get_arc_log_prob(store, arc)
                is_scored = True
            next_state = get_arc_state(store, arc)
            if next_state != ROOT or state == ROOT:
                return log_prob, next_state
        elif not is_scored:
            log_prob += get_backoff_weight(store, state)
        state = store.shorter[state]


@kernel
def advance_states(store: Store, states: Array, words: Array, log_probs: Array) -> None:
    """Advance each `states[i]` by `words[i]` in place, and write the score to `log_probs[i]`."""
    for i, word in enumerate(words):
        log_probs[i], states[i] = advance_state(store, states[i], word)


def compute_order_bounds(store: Store, order: int) -> list[int]:
    """Return order + 1 arc indices such that the n-grams are `range(bounds[n - 1], bounds[n])`."""
    bounds = [0, int(store.first_arc[ROOT + 1])]
    while len(bounds) <= order:
        # The next order ends with the successors of the last state of this order.
        last_arc = bounds[-1] - 1
        block, bit = last_arc >> RANK_BLOCK_SHIFT, last_arc & _RANK_BLOCK_MASK
        state_bits, states_before_block = store.state_ranks[block].tolist()
        state_count = states_before_block + (state_bits & ((2 << bit) - 1)).bit_count()
        bounds.append(int(store.first_arc[state_count]))
    return bounds


def is_quantised(store: Store) -> bool:
    """Return whether the log-probabilities and backoff weights are stored as codes."""
    return len(store.backoff_codes) > 0


def decode_log_probs(store: Store, arcs: slice = slice(None)) -> Array:
    """Return the float32 log-probabilities of a range of arcs; a view unless quantised."""
    if is_quantised(store):
        return store.log_probs[store.arcs[arcs] & _CODE_MASK]
    return store.log_probs[arcs]


def decode_backoff_weights(store: Store) -> Array:
    """Return the float32 log backoff weight of every state; not a copy unless quantised."""
    return store.backoffs[store.backoff_codes] if is_quantised(store) else store.backoffs


def quantise_store(store: Store) -> Store:
    """Return a store whose log-probabilities and backoff weights are 8-bit codes."""
    if is_quantised(store):
        return store
    log_prob_codes, log_prob_codebook = _build_codebook(store.log_probs)
    backoff_codes, backoff_codebook = _build_codebook(store.backoffs)
    return store._replace(
        arcs=store.arcs | log_prob_codes,
        log_probs=log_prob_codebook,
        backoff_codes=backoff_codes,
        backoffs=backoff_codebook,
    )


def _build_codebook(values: Array) -> tuple[Array, Array]:
    """Return the uint8 code of each value, and the float32 mean of the values with each code.

    The bins have equal widths, since an error in a log-probability matters equally at any
    magnitude. Code 0 is reserved for zero probability, which would otherwise widen them tenfold.
    """
    is_nonzero = values > MIN_NONZERO_LOG_PROB
    lower_edges = np.histogram_bin_edges(values[is_nonzero], CODEBOOK_SIZE - 1)[:-1]
    codes = np.where(is_nonzero, np.searchsorted(lower_edges, values, "right"), 0).astype(np.uint8)
    sums = np.bincount(codes, values, CODEBOOK_SIZE)
    counts = np.bincount(codes, minlength=CODEBOOK_SIZE)
    return codes, (sums / np.maximum(counts, 1)).astype(np.float32)


@dataclass
class StoreFile:
    """A memory-mapped binary n-gram file.

    Attributes:
        path: The file, for error messages.
        vocabulary: The words, from the array `words`.
        store: The other arrays. Call `verify_checksum` before passing them to a kernel.
        order: The length of the longest n-gram, from the header.
        fingerprint: The result of `compute_fingerprint` that the header records.
        is_verified: Whether the arrays are known to match `fingerprint`.
    """

    path: PathLike
    vocabulary: Vocabulary
    store: Store
    order: int
    fingerprint: str
    is_verified: bool = False

    def verify_checksum(self) -> None:
        """Raise InputError if the arrays are corrupt; kernels do not check array bounds."""
        if not self.is_verified:
            if compute_fingerprint(self.vocabulary, self.store) != self.fingerprint:
                raise make_corruption_error(self.path, "checksum mismatch")
            self.is_verified = True


def read_store_file(path: PathLike) -> StoreFile:
    """Memory-map a binary n-gram file and check its header, and its checksum unless it is large."""
    with read_model(path) as (header, arrays):
        store = Store(*(arrays[name] for name in Store._fields))
        order = header["order"]
        if (
            [array.dtype.str for array in store] != _FIELD_DTYPES
            or [array.shape[1:] for array in store] != _FIELD_ROW_SHAPES
            or not 1 <= order <= MAX_ORDER
            or compute_order_bounds(store, order)[-1] != len(store.arcs)
        ):
            raise make_corruption_error(path, "the header does not match the arrays")
        vocabulary = Vocabulary.from_array(arrays["words"])
        file = StoreFile(path, vocabulary, store, order, header["fingerprint"])
        if compute_size_bytes(vocabulary, store) <= _MAX_EAGERLY_VERIFIED_BYTES:
            file.verify_checksum()
        return file


@cache
def read_bundled_store_file() -> StoreFile:
    """Return the file of the bundled English model, which is opened once per process."""
    path = get_bundled_path("default")
    if detect_model_kind(path) != "ngram":
        raise make_corruption_error(path, "not a binary n-gram file")
    return read_store_file(path)


def write_store_file(
    path: PathLike, vocabulary: Vocabulary, store: Store, order: int, fingerprint: str
) -> None:
    """Write a binary n-gram file. `fingerprint` must be the result of `compute_fingerprint`."""
    header = {"order": order, "fingerprint": fingerprint}
    write_model(path, "ngram", header, _get_file_arrays(vocabulary, store))


def compute_fingerprint(vocabulary: Vocabulary, store: Store) -> str:
    """Return the number of n-grams and the CRC-32 of the arrays, as "COUNT-CHECKSUM"."""
    checksum = compute_checksum(_get_file_arrays(vocabulary, store).values())
    return f"{len(store.arcs)}-{checksum}"


def compute_size_bytes(vocabulary: Vocabulary, store: Store) -> int:
    """Return the total size of the arrays in a model's binary file."""
    return sum(array.nbytes for array in _get_file_arrays(vocabulary, store).values())


def _get_file_arrays(vocabulary: Vocabulary, store: Store) -> dict[str, Array]:
    return {**store._asdict(), "words": vocabulary.to_array()}
