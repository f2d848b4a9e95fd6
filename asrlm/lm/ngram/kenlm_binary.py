"""KenLM binary files, which are validated here and queried through the optional `kenlm` module.

KenLM follows the word ids and pointers in a file without bounds checks, and its files have no
checksum, so a corrupt file would crash the process. Before a file is opened, its ids and pointers
are therefore checked against the layout of KenLM's format version 5. A corrupt probability cannot
be detected.
"""

import logging
import mmap
import os
import struct
import threading
import zlib
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from asrlm.lm.ngram.base import BackoffLM
from asrlm.lm.ngram.store import LN10, MAX_ABS_LOG10, ROOT
from asrlm.runtime.jit import kernel, load_int64
from asrlm.text.vocabulary import BOS, EOS, SPECIAL_TOKENS, Vocabulary, split_words
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError, add_error_context, summarise_error
from asrlm.utils.files import PathLike, open_text

if TYPE_CHECKING:
    import kenlm

log = logging.getLogger(__name__)

# After 88 bytes of magic and sanity values: the order, the probing multiplier (hash table slots per
# entry), the model type, and whether the file ends with its words. The uint64 number of n-grams of
# each order follows.
_HEADER = struct.Struct("<88xB3xfI?7x")
_MAX_PROBING_MULTIPLIER = 1e6

# Model types below _TRIE_TYPE are probing hash tables. A trie's type is _TRIE_TYPE plus its flags.
_TRIE_TYPE = 2
_QUANTISED_FLAG = 1  # build_binary -q
_COMPRESSED_POINTERS_FLAG = 2  # build_binary -a

_VOCABULARY_SLOT_DTYPE = np.dtype([("hash", "<u8"), ("id", "<u4")])
_UNQUANTISED_VALUE_BITS = 63  # A 31-bit log-probability and a 32-bit backoff weight.
_UNIGRAM_BYTES = 16  # A log-probability, a backoff weight and a uint64 pointer.

_FIRST_WORD = b"<unk>\0"

_FINGERPRINT_SAMPLE_COUNT = 256
_FINGERPRINT_SAMPLE_BYTES = 4096

_START_STATE = 1  # The id of the context <s> in a KenLMStateTable.
_TRUNCATED_MESSAGE = "the KenLM binary is truncated; copy or build it again"


class KenLM(BackoffLM):
    """A KenLM binary of any type. Its n-grams can be scored but not enumerated.

    If the file does not contain its words, they are read from a file in the same directory: the
    same name with the suffix .vocab, or else unigrams.txt.

    Attributes:
        path: The absolute path of the binary.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()
        with add_error_context(path):
            _validate_binary(np.memmap(path, np.uint8, "r"))
        self._model = _open_model(path)
        self.order = self._model.order
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            _, _, _, has_words = _HEADER.unpack_from(data)
            (word_count,) = struct.unpack_from("<Q", data, _HEADER.size)
            if has_words:
                words = self._read_embedded_words(data, word_count)
            else:
                words = self._read_vocabulary_file(word_count)
        self.vocabulary = Vocabulary(list(dict.fromkeys([*SPECIAL_TOKENS, *words])))
        self._state_table = self.make_state_table()
        self._state_table_lock = threading.Lock()

    def make_state_table(self) -> "KenLMStateTable":
        """Return a new state table, whose state ids are independent of those of `advance`."""
        return KenLMStateTable(self._model, self.vocabulary)

    def advance(self, states: Array, words: Array) -> tuple[Array, Array]:
        """Return log P(words[i] | states[i]) as float64, and the next states as int32."""
        with self._state_table_lock:
            return self._state_table.advance(states, words)

    def score_token_ids(self, tokens: Array) -> Array:
        """Return the log-probability of each word id, in sentences that each end with EOS."""
        import kenlm

        log10_probs = []
        state, next_state = kenlm.State(), kenlm.State()
        self._model.BeginSentenceWrite(state)
        for word in tokens.tolist():
            log10_prob = self._model.BaseScore(state, self.vocabulary.words[word], next_state)
            log10_probs.append(log10_prob)
            state, next_state = next_state, state
            if word == EOS:
                self._model.BeginSentenceWrite(state)
        return _to_natural_logs(log10_probs)

    @property
    def unigrams(self) -> Array:
        """The float64 log-probability of each word in the empty context, by word id."""
        return self.make_state_table().score_unigrams()

    @cached_property
    def fingerprint(self) -> str:
        """The size of the file and a CRC-32 of samples of it, since it can be many gigabytes."""
        data = np.memmap(self.path, np.uint8, "r")
        stride = max(len(data) // _FINGERPRINT_SAMPLE_COUNT, _FINGERPRINT_SAMPLE_BYTES)
        samples = b"".join(
            data[start : start + _FINGERPRINT_SAMPLE_BYTES].tobytes()
            for start in range(0, len(data), stride)
        )
        return f"kenlm-{len(data)}-{zlib.crc32(samples):08x}"

    def __repr__(self) -> str:
        return f"<KenLM {self.order}-gram: {len(self.vocabulary):,} words>"

    def __reduce__(self) -> tuple[type["KenLM"], tuple[Path]]:
        """Pickle only the path; unpickling opens the file again."""
        return KenLM, (self.path,)

    def _read_embedded_words(self, data: mmap.mmap, word_count: int) -> list[str]:
        """Return the null-terminated words at the end of the file, the first of which is <unk>.

        Binary data precedes it with no separator, and a later word can end in <unk> too.
        """
        start = len(data)
        while (start := data.rfind(_FIRST_WORD, 0, start)) > 0:
            word_start = data.rfind(b"\0", 0, start) + 1
            word = data[word_start : start + len(_FIRST_WORD) - 1]
            if word not in self._model:  # That is so for <unk> itself.
                break
        words = data[start:].decode(errors="replace").split("\0")[:-1]
        if len(words) < word_count:
            raise InputError(f"{self.path}: {_TRUNCATED_MESSAGE}")
        return words

    def _read_vocabulary_file(self, word_count: int) -> list[str]:
        """Return the words of the accompanying vocabulary file that the model contains."""
        candidates = [self.path.with_suffix(".vocab"), self.path.with_name("unigrams.txt")]
        vocabulary_path = next(filter(Path.exists, candidates), None)
        if vocabulary_path is None:
            raise InputError(
                f"{self.path}: the KenLM binary has no vocabulary; list its words, one per line, "
                f"in {candidates[0].name} or {candidates[1].name} in the same directory"
            )
        with open_text(vocabulary_path) as file:
            words = [word for word in split_words(file.read()) if word in self._model]
        listed_count = len({*words, *SPECIAL_TOKENS})
        if listed_count < word_count:
            log.warning(
                "%s lists only %d of the model's %d words",
                vocabulary_path,
                listed_count,
                word_count,
            )
        return words


class KenLMStateTable:
    """Assigns integer ids to `kenlm.State` objects in the order in which they are reached.

    The table only grows, so each search uses a new one. It is not thread-safe.
    """

    def __init__(self, model: "kenlm.Model", vocabulary: Vocabulary) -> None:
        import kenlm

        self._score_word = model.BaseScore
        self._make_state = kenlm.State
        self._words = vocabulary.words
        self._states = [kenlm.State(), kenlm.State()]
        model.NullContextWrite(self._states[ROOT])
        model.BeginSentenceWrite(self._states[_START_STATE])
        self._state_ids = {state: state_id for state_id, state in enumerate(self._states)}

    def advance(self, states: Array, words: Array) -> tuple[Array, Array]:
        """Return log P(words[i] | states[i]) as float64, and the next state ids as int32."""
        log10_probs = []
        next_ids = []
        for state_id, word in zip(states.tolist(), words.tolist(), strict=True):
            next_state = self._make_state()
            log10_prob = self._score_word(self._states[state_id], self._words[word], next_state)
            log10_probs.append(log10_prob)
            next_id = self._state_ids.setdefault(next_state, len(self._states))
            if next_id == len(self._states):
                self._states.append(next_state)
            next_ids.append(_START_STATE if word == BOS else next_id)
        return _to_natural_logs(log10_probs), np.array(next_ids, np.int32)

    def score_unigrams(self) -> Array:
        """Return the log-probability of each word in the empty context, without adding states."""
        root, scratch = self._states[ROOT], self._make_state()
        return _to_natural_logs([self._score_word(root, word, scratch) for word in self._words])


def _to_natural_logs(log10_probs: list[float]) -> Array:
    """Convert to natural logarithms that are finite, even if the file holds NaN or infinity."""
    return np.fmin(np.fmax(log10_probs, -MAX_ABS_LOG10), MAX_ABS_LOG10) * LN10


def _open_model(path: PathLike) -> "kenlm.Model":
    try:
        import kenlm
    except ImportError:
        raise InputError(
            f"{path}: a KenLM binary needs the kenlm extra: pip install kenlm"
        ) from None
    config = kenlm.Config()
    config.load_method = kenlm.LoadMethod.LAZY
    try:
        return kenlm.Model(os.fspath(path), config)
    except (OSError, UnicodeError) as error:
        # Keep only the last part of KenLM's message; the rest locates the C++ exception.
        cause = summarise_error(error).rpartition("'. ")[2].rstrip(")")
        raise InputError(f"{path}: the KenLM binary is truncated or unusable ({cause})") from None


def _validate_binary(data: Array) -> None:
    """Raise InputError if an id or a pointer in `data`, the file's bytes, is out of range."""
    try:
        order, probing_multiplier, model_type, _ = _HEADER.unpack_from(data.data)
        counts = np.frombuffer(data, "<i8", order, _HEADER.size).tolist()
        offset = _align_to_8_bytes(_HEADER.size + 8 * order)
        if order < 2 or min(counts) < 0 or not 1 <= probing_multiplier < _MAX_PROBING_MULTIPLIER:
            is_valid = False
        elif model_type < _TRIE_TYPE:
            is_valid = _is_valid_probing_vocabulary(data, offset, counts[0], probing_multiplier)
        else:
            is_valid = _is_valid_trie(data, offset, counts, model_type - _TRIE_TYPE)
    except (struct.error, ValueError, IndexError, OverflowError):
        raise InputError(_TRUNCATED_MESSAGE) from None
    if not is_valid:
        raise InputError("the KenLM binary is damaged; copy or build it again")


def _align_to_8_bytes(offset: int) -> int:
    return (offset + 7) // 8 * 8


def _is_valid_probing_vocabulary(
    data: Array, offset: int, word_count: int, probing_multiplier: float
) -> bool:
    """Return whether every word id is in range, and a free slot exists to terminate probing."""
    slot_count = max(word_count + 1, int(np.float32(probing_multiplier) * np.float32(word_count)))
    slots = np.frombuffer(data, _VOCABULARY_SLOT_DTYPE, slot_count, offset + 8)  # After a header.
    return slots["id"].max() <= word_count and not slots["hash"].all()


def _is_valid_trie(data: Array, offset: int, counts: list[int], flags: int) -> bool:
    """Return whether each order's pointers into the next order are sorted and in range.

    From `offset`, the file holds the vocabulary, the codebooks if it is quantised, the unigrams,
    and a bit-packed array for each higher order. The highest order has no pointers.
    """
    order = len(counts)
    word_count = counts[0]
    has_compressed_pointers = bool(flags & _COMPRESSED_POINTERS_FLAG)

    # The vocabulary: its size, then the uint64 hash of each word.
    if np.frombuffer(data, "<u8", 1, offset)[0] > word_count:
        return False
    offset += 8 + 8 * word_count

    # The codebooks: an 8-byte header with the code widths, then float32 tables for each order.
    value_bits = _UNQUANTISED_VALUE_BITS
    if flags & _QUANTISED_FLAG:
        prob_bits, backoff_bits = data[offset + 1].item(), data[offset + 2].item()
        offset += 8 + (order - 1) * (4 << prob_bits) + (order - 2) * (4 << backoff_bits)
        value_bits = prob_bits + backoff_bits

    # The unigrams, and a sentinel whose pointer marks the end of the bigrams.
    pointers = np.frombuffer(data, "<u8", 2 * (word_count + 1), offset)[1::2]
    if pointers[-1] > counts[1] or not _is_sorted(pointers):
        return False
    offset += _UNIGRAM_BYTES * (word_count + 2)

    # The middle orders. With compressed pointers, each starts with a table of their high bits.
    max_high_bits = data[offset + 1].item() if has_compressed_pointers and order > 2 else 0
    for count, next_count in pairwise(counts[1:]):
        low_bits = next_count.bit_length() - _choose_high_bits(count, next_count, max_high_bits)
        high_starts = np.zeros(1, np.int64)
        if has_compressed_pointers:
            table_size = (next_count >> low_bits) + 1
            table_offset = _align_to_8_bytes(offset) + 8
            high_starts = np.frombuffer(data, "<i8", table_size, table_offset).copy()
            offset += 8 + 8 * table_size + 7  # The header, the table and alignment padding.
        entry_bits = word_count.bit_length() + value_bits + low_bits
        entry_bytes = ((count + 1) * entry_bits + 7) // 8 + 8  # With a sentinel and padding.
        entries = np.frombuffer(data, np.uint8, entry_bytes, offset)
        if high_starts[0] or not _is_sorted(high_starts):
            return False
        last_pointer = _find_last_pointer(entries, count, entry_bits, low_bits, high_starts)
        if not 0 <= last_pointer <= next_count:
            return False
        offset += len(entries)
    return True


def _is_sorted(values: Array) -> bool:
    return not (values[1:] < values[:-1]).any()


def _choose_high_bits(count: int, next_count: int, max_high_bits: int) -> int:
    """Return how many high bits of a pointer KenLM moves to a table: what minimises the size."""
    pointer_bits = next_count.bit_length()

    def compute_size_change(high_bits: int) -> int:
        table_bits = 64 * (next_count >> (pointer_bits - high_bits))
        return table_bits - (count + 1) * high_bits

    return min(range(min(pointer_bits, max_high_bits) + 1), key=compute_size_change)


@kernel
def _find_last_pointer(
    entries: Array, count: int, entry_bits: int, low_bits: int, high_starts: Array
) -> int:
    """Return the last of the count + 1 pointers in bit-packed `entries`, or -1 if they decrease.

    Each entry ends with the `low_bits` low bits of its pointer. `high_starts[h]` is the first entry
    whose pointer has high bits of at least h.
    """
    high = 0
    last_pointer = 0
    for entry in range(count + 1):
        while high + 1 < len(high_starts) and high_starts[high + 1] <= entry:
            high += 1
        bit_offset = (entry + 1) * entry_bits - low_bits
        low = (load_int64(entries, bit_offset >> 3) >> (bit_offset & 7)) & ((1 << low_bits) - 1)
        pointer = (high << low_bits) | low
        if pointer < last_pointer:
            return -1
        last_pointer = pointer
    return last_pointer
