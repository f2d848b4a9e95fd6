"""The mutable state of a search: hypotheses, the lattice under construction, and scratch arrays.

Kernels cannot allocate, so everything that they write is preallocated here. The state is complete:
a search can return to Python at any frame and resume from it.

Units: a `prob` or a `factor` is in the probability domain, and a `score` is a natural log, higher
being better. Frames are counted from the start of the utterance, and sizes are in UTF-8 bytes.
"""

from typing import NamedTuple, Self

import numpy as np

from asrlm.decoding.search.candidates import CANDIDATE_DTYPE
from asrlm.runtime.hashing import hash_pair_32
from asrlm.runtime.jit import inline
from asrlm.utils.arrays import Array, make_record_dtype

NONE = -1  # An absent index, id or LM state.
EMPTY_PREFIX = 0  # The prefix hash of a word that has no text yet.
START_NODE = 0  # The lattice node of the empty word history.

# The return codes of the search kernel.
DONE = 0  # All rows of the emissions were consumed.
NEEDS_CAPACITY = 1  # An array may overflow. Resume with the result of `compact_and_resize`.
NEEDS_LM_SCORES = 2  # Resume after answering `pending_queries`, and any pending word's readings.
INVALID_FRAME = 3  # The row contains NaN or +inf, or only -inf.

# The sum of all CTC alignments that share a word history (`node`), a partial word (`prefix_hash`)
# and a last non-blank label (`last_label`). These three fields are the key: after a frame, no two
# active hypotheses have the same one.
HYPOTHESIS_DTYPE = make_record_dtype(
    # The probability of the alignments that end in a blank, and of those that end in `last_label`.
    # Both include the non-acoustic scores of the completed words and `lm_lookahead`, and both are
    # divided by exp(status.log_scale).
    prob_blank=np.float64,
    prob_non_blank=np.float64,
    # The hash of the partial word's text, or EMPTY_PREFIX between words. Under written forms, a
    # word starts at its first token that is not punctuation.
    prefix_hash=np.int64,
    # Log: the estimate of the partial word's weighted LM score plus the word bonus. It is 0 between
    # words, and is replaced by the arc's `non_acoustic_score` when the word ends.
    lm_lookahead=np.float32,
    # Log: the letter-trigram score of the partial word. It estimates the internal LM's score, and
    # gives the spelling score if the word turns out to be an OOV.
    letter_score=np.float32,
    # Log, unweighted: the score of the partial word's labels under a token-level LM. Under a word
    # LM, the look-ahead of the parts before `trie_node` in a word such as `well-known` or `24th`.
    # `add_final_node` reuses the field for the end-of-sentence score.
    token_lm_score=np.float32,
    # The LM state after the word history and, under a token-level LM, the partial word's labels.
    lm_state=np.int32,
    # The lattice node of the word history.
    node=np.int32,
    # The last non-blank label, and the index in the token table of the token that it emitted.
    last_label=np.int32,
    last_token=np.int32,
    # The partial word's node in the trie of words, or OFF_TRIE if no listed word starts with it.
    trie_node=np.int32,
    # The state of the hotword context graph after the last letter.
    context_state=np.int32,
    # The index of the last backpointer in the dominant alignment. It is NONE between words, except
    # under written forms. A new hypothesis's excludes the last token until it survives pruning.
    backpointer=np.int32,
    # The arc from `node` that ends the partial word, or NONE until `end_words` has added it.
    word_end_arc=np.int32,
    # Scratch: the hypothesis's slot in `hash_table`, valid only within one pass over a frame.
    hash_slot=np.int32,
    # The partial word spans the frames [start_frame, end_frame) in the dominant alignment.
    start_frame=np.int32,
    end_frame=np.int32,
    # The letter-trigram history, as letter classes of the OOV model. WORD_BOUNDARY at a word start.
    second_last_class=np.int16,
    last_class=np.int16,
)

# A word history, or several that were recombined. Only the alignments of `best_incoming_arc`
# continue from a node. Indices are in topological order: arc.source < arc.target.
NODE_DTYPE = make_record_dtype(
    # Log, not scaled: the best total score with which `best_incoming_arc` has entered the node.
    forward_score=np.float64,
    # The LM state and the context-graph state after the history.
    lm_state=np.int32,
    context_state=np.int32,
    # The only incoming arc whose `relative_score` is 0. NONE for START_NODE.
    best_incoming_arc=np.int32,
    # The head of the list of outgoing arcs, linked by `next_arc`, or NONE.
    first_outgoing_arc=np.int32,
    # The last frame on which a hypothesis entered the node.
    last_entry_frame=np.int32,
    # The word that leads here spans the frames [start_frame, end_frame).
    start_frame=np.int32,
    end_frame=np.int32,
    # The size of the text of the best path to the node, with a space after each word. Under written
    # forms the text can still change, and the size only orders the nodes of a path.
    text_size=np.int32,
)

# A word after a history. A node has at most one outgoing arc for each `word_hash`.
ARC_DTYPE = make_record_dtype(
    # Log: the total score of the best path into `target` through this arc, minus that through the
    # target's best incoming arc. It is 0 for that arc and negative for the others. It is also 0
    # while `target` is NONE.
    relative_score=np.float64,
    # Log: the weighted sum of the four scores below, plus the word bonus.
    non_acoustic_score=np.float64,
    # exp(non_acoustic_score - lm_lookahead): multiplying a hypothesis's probability by this
    # replaces the look-ahead by the word's exact score.
    word_end_factor=np.float64,
    # The `prefix_hash` of the whole word or, under written forms, the hash of its variant key.
    # EMPTY_PREFIX on an arc into the final node.
    word_hash=np.int64,
    # Logs, unweighted: the scores of the n-gram, of the OOV model (0 for a word in the LM), of
    # the internal LM's estimate, and of the hotwords that the word completes.
    ngram_score=np.float64,
    spelling_score=np.float32,
    internal_lm_score=np.float32,
    bias_score=np.float32,
    # Node indices. `target` is NONE until recombination has assigned it.
    source=np.int32,
    target=np.int32,
    # The next arc with the same source, or NONE.
    next_arc=np.int32,
    # The LM state and the context-graph state after the word.
    lm_state=np.int32,
    context_state=np.int32,
    # The `backpointer` of the hypothesis that crossed the arc with the best score.
    backpointer=np.int32,
)

# One token of a word. Following `previous` gives the word's tokens from last to first. Under
# written forms the chain continues through the preceding words and any punctuation between them.
BACKPOINTER_DTYPE = make_record_dtype(
    previous=np.int32,  # The backpointer of the preceding token, or NONE at the chain's start.
    token=np.int32,  # An index into the token table. The token's text is not empty.
    word_size=np.int32,  # The size of the word's text up to and including this token.
    starts_word=np.bool_,  # Whether the token is the first of its word.
)

MAX_READING_ENTRIES = 128
# The readings of a written word (see written_words.py).
READINGS_DTYPE = make_record_dtype(
    key_hash=np.int64,  # The hash of the word's variant key, or 0 in an empty slot.
    spoken_word_count=np.int32,  # How many times the word receives the word bonus.
    entry_count=np.int32,  # The number of elements in use in each array.
    # The LM word ids of all readings, each reading followed by NONE, and their spelling scores.
    words=np.dtype((np.int32, MAX_READING_ENTRIES)),
    spelling_scores=np.dtype((np.float32, MAX_READING_ENTRIES)),
    # At the NONE after each reading: the letter-trigram score of all of its words.
    letter_scores=np.dtype((np.float32, MAX_READING_ENTRIES)),
)

# A query to an external LM (KenLM), which only Python can call, and its result.
LM_CACHE_DTYPE = make_record_dtype(
    log_prob=np.float64,  # log P(word | lm_state). Undefined while the query is pending.
    lm_state=np.int32,  # NONE in an empty slot.
    word=np.int32,  # A word id in the LM's vocabulary.
    next_lm_state=np.int32,  # NONE while the query is pending.
)

# The scalars of a search. All zeros means that the search has not started. The int64 fields must
# come first, because `SearchSession` reads them through an int64 view.
STATUS_DTYPE = make_record_dtype(
    # The number of elements in use in each array of the RawLattice.
    node_count=np.int64,
    arc_count=np.int64,
    backpointer_count=np.int64,
    # The `text_size` of the best complete path. Set when the utterance ends.
    text_size=np.int64,
    # The number of frames whose most likely label was the blank.
    blank_frame_count=np.int64,
    # The number of hypotheses that survived the last frame: from 1 to max_hypotheses.
    active_count=np.int64,
    # The number of occupied slots in `lm_cache`, and of elements in use in `pending_queries`.
    lm_cache_count=np.int64,
    pending_count=np.int64,
    # If `has_pending_word`: the last backpointer of a word whose readings Python has yet to supply,
    # the hash of its variant key, and its slot in `readings`.
    pending_word_end=np.int64,
    pending_word_hash=np.int64,
    pending_word_slot=np.int64,
    # The index of the frame being searched.
    frame=np.int64,
    # The length of `hypotheses` that the current frame needs in the worst case.
    required_capacity=np.int64,
    # Log: the scale that has been divided out of all hypothesis probabilities, to avoid underflow.
    log_scale=np.float64,
    # The adaptive beam, as a probability ratio: hypotheses below best * cutoff_ratio are pruned.
    cutoff_ratio=np.float64,
    # Log, >= 0: added to the token beam while a hypothesis is inside a hotword.
    token_beam_margin=np.float64,
    # Whether the frame is being retried with all labels, because the closed vocabulary has no
    # continuation with its most likely label.
    is_dead_end=np.bool_,
    has_pending_word=np.bool_,
)

_HASH_SLOTS_PER_HYPOTHESIS = 4
_LM_CACHE_SLOTS_PER_HYPOTHESIS = 16
# The LM cache must have this many free slots for each element of `hypotheses` before a frame.
_FREE_CACHE_SLOTS_PER_HYPOTHESIS = 8
_PENDING_QUERIES_PER_HYPOTHESIS = 2
_READINGS_SLOT_COUNT = 512


class RawLattice(NamedTuple):
    """The word lattice as the search records it, before pruning and conversion to a `Lattice`."""

    nodes: Array  # NODE_DTYPE
    arcs: Array  # ARC_DTYPE
    backpointers: Array  # BACKPOINTER_DTYPE


class SearchState(NamedTuple):
    """Every array that the search kernel writes."""

    # STATUS_DTYPE [1].
    status: Array
    # HYPOTHESIS_DTYPE. The first `active_count` are active, with the best at index 0. During a
    # frame, the new hypotheses follow them.
    hypotheses: Array
    # int32: an open-addressing table of indices into `hypotheses`. All NONE between frames.
    hash_table: Array
    # CANDIDATE_DTYPE [label_count + 1]: the frame's candidate labels, most likely first. The extra
    # element is scratch.
    candidates: Array
    # float64 [label_count + 1]: the candidates' probabilities by label. All 0 between frames. The
    # last element is for the virtual separator that ends the utterance.
    label_probs: Array
    # LM_CACHE_DTYPE: an open-addressing table. It has length 0 if the kernel reads the LM itself.
    lm_cache: Array
    # int32: the slots of `lm_cache` whose queries Python has yet to answer.
    pending_queries: Array
    # READINGS_DTYPE: a direct-mapped cache. It has length 0 unless `Grammar.has_readings`.
    readings: Array
    lattice: RawLattice

    @classmethod
    def allocate(
        cls,
        label_count: int,
        has_external_lm: bool,
        has_readings: bool,
        hypothesis_capacity: int = 512,
        lattice_capacity: int = 8192,
        *,
        hypothesis_dtype: np.dtype = HYPOTHESIS_DTYPE,
    ) -> Self:
        """Return the state of a search that has not started.

        `hypothesis_capacity` must be a power of two. `lattice_capacity` is the length of each array
        of the lattice. `hypothesis_dtype` has at least the fields of HYPOTHESIS_DTYPE.
        """
        query_capacity = hypothesis_capacity if has_external_lm else 0
        return cls(
            status=np.zeros(1, STATUS_DTYPE),
            hypotheses=np.empty(hypothesis_capacity, hypothesis_dtype),
            hash_table=np.full(_HASH_SLOTS_PER_HYPOTHESIS * hypothesis_capacity, NONE, np.int32),
            candidates=np.empty(label_count + 1, CANDIDATE_DTYPE),
            label_probs=np.zeros(label_count + 1),
            lm_cache=np.full(_LM_CACHE_SLOTS_PER_HYPOTHESIS * query_capacity, NONE, LM_CACHE_DTYPE),
            pending_queries=np.empty(_PENDING_QUERIES_PER_HYPOTHESIS * query_capacity, np.int32),
            readings=np.zeros(_READINGS_SLOT_COUNT if has_readings else 0, READINGS_DTYPE),
            lattice=RawLattice(
                nodes=np.empty(lattice_capacity, NODE_DTYPE),
                arcs=np.empty(lattice_capacity, ARC_DTYPE),
                backpointers=np.empty(lattice_capacity, BACKPOINTER_DTYPE),
            ),
        )


@inline
def has_capacity(state: SearchState, hypothesis_count: int) -> bool:
    """Return whether no array can overflow in a frame with up to `hypothesis_count` hypotheses.

    The count is recorded in `status.required_capacity` for `compact_and_resize`.
    """
    status = state.status[0]
    status.required_capacity = hypothesis_count
    lattice_size = max(status.node_count, status.arc_count, status.backpointer_count)
    required_lattice_size = lattice_size + 2 * hypothesis_count
    required_cache_size = status.lm_cache_count
    if len(state.lm_cache) > 0:
        required_cache_size += _FREE_CACHE_SLOTS_PER_HYPOTHESIS * len(state.hypotheses)
    return (
        hypothesis_count <= len(state.hypotheses)
        and required_lattice_size <= len(state.lattice.nodes)
        and required_cache_size <= len(state.lm_cache)
    )


@inline
def has_pending_requests(state: SearchState) -> bool:
    """Return whether the kernel must return NEEDS_LM_SCORES before it can complete the frame."""
    return state.status[0].pending_count > 0 or state.status[0].has_pending_word


@inline
def get_previous_in_word(backpointers: Array, index: int) -> int:
    """Return the backpointer before `index` in the same word, or NONE at the word's start."""
    return NONE if backpointers[index].starts_word else backpointers[index].previous


@inline
def get_first_slot(table: Array, word_hash: int, first_key: int, second_key: int) -> int:
    """Return the slot at which linear probing starts for a 64-bit hash and two 32-bit keys.

    The length of `table` must be a power of two.
    """
    return hash_pair_32(word_hash, first_key << 32 | second_key) & (len(table) - 1)


@inline
def get_next_slot(table: Array, slot: int) -> int:
    """Return the slot that linear probing visits after `slot`."""
    return (slot + 1) & (len(table) - 1)
