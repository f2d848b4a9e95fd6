"""A hash table that maps the words of UTF-8 text to ids without a Python string for each token.

The table uses open addressing with linear probing. It stores a 64-bit hash of each word instead of
the word itself, and treats words with equal hashes as equal.
"""

from typing import NamedTuple

import numpy as np

from asrlm.runtime.hashing import mix_bits
from asrlm.runtime.jit import count_trailing_zeros, inline, kernel, load_int64, multiply_add
from asrlm.text.vocabulary import EOS, SPECIAL_TOKENS
from asrlm.utils.arrays import Array, make_record_dtype

NEWLINE = ord("\n")
SPACE = ord(" ")
NOT_FOUND = -1

_TAB = ord("\t")
_CARRIAGE_RETURN = ord("\r")

_SLOT_DTYPE = make_record_dtype(
    word_hash=np.int64,  # From `hash_word`, or 0 in an empty slot.
    id=np.int32,  # The index of the word in `WordTable.words`.
)
_INITIAL_SLOT_COUNT = 1 << 10
_GROWTH_FACTOR = 4
_SLOT_INDEX_SHIFT = 36  # The slot index comes from a hash's high bits, which are the best mixed.

_CHUNK_BYTES = 8  # `hash_word` processes text in int64 chunks.
_BYTE_LOW_BITS = 0x0101010101010101
_BYTE_HIGH_BITS = 0x8080808080808080 - 2**64  # As a signed int64.


class _EncodingBuffers(NamedTuple):
    """The output arrays of one call of `_encode_until_half_full`."""

    ids: Array  # int32: the id of each word, and EOS for each newline.
    new_words: Array  # uint8: the words added to the table, each followed by a newline.


class WordTable:
    """Assigns ids to words in order of first occurrence, after SPECIAL_TOKENS."""

    def __init__(self) -> None:
        self.words: list[str] = []  # Indexed by id.
        self.slots = np.zeros(_INITIAL_SLOT_COUNT, _SLOT_DTYPE)  # Its length is a power of two.
        self.encode_lines(" ".join(SPECIAL_TOKENS).encode())  # Assigns them the first ids.

    def encode_lines(self, lines: bytes) -> Array:
        """Return the int32 id of each word of UTF-8 text, adding new words to the table.

        EOS is inserted for each newline and for the end of the text.
        """
        text = to_padded_bytes(lines)
        id_arrays = []
        offset = 0
        while offset < len(text):
            if 2 * len(self.words) >= len(self.slots):
                self._grow_table()
            buffers = _EncodingBuffers(np.empty(len(text), np.int32), np.empty(len(text), np.uint8))
            offset, id_count, new_byte_count = _encode_until_half_full(
                text, offset, self.slots, len(self.words), buffers
            )
            new_words = buffers.new_words[:new_byte_count].tobytes().decode()
            self.words += new_words.split("\n")[:-1]
            id_arrays.append(buffers.ids[:id_count])
        return np.concatenate(id_arrays)

    def _grow_table(self) -> None:
        new_slots = np.zeros(_GROWTH_FACTOR * len(self.slots), _SLOT_DTYPE)
        _copy_entries(self.slots, new_slots)
        self.slots = new_slots


def to_padded_bytes(lines: bytes) -> Array:
    """Return `lines` and a final newline as a uint8 array that `hash_word` can safely read.

    `hash_word` reads beyond the end of a word, so the buffer extends 8 bytes beyond the array.
    """
    padded_lines = lines + b"\n" * (1 + _CHUNK_BYTES)
    return np.frombuffer(padded_lines, np.uint8)[:-_CHUNK_BYTES]


@inline
def is_whitespace(byte: int) -> bool:
    """Return whether `byte` is ASCII whitespace, as `bytes.split` defines it."""
    return byte == SPACE or _TAB <= byte <= _CARRIAGE_RETURN


@inline
def hash_word(text: Array, offset: int) -> tuple[int, int]:
    """Return (non-zero int64 hash, end offset) of the word that starts at `text[offset]`.

    `text` must come from `to_padded_bytes`. Each iteration examines 8 bytes in one int64, a
    technique known as SIMD within a register (SWAR).
    """
    word_hash = 1
    while True:
        chunk = load_int64(text, offset)
        # Subtracting 33 from each byte sets the high bit of the first that is <= 32, a space or a
        # control character. `~chunk` excludes the bytes whose high bit was already set.
        difference = multiply_add(-(SPACE + 1), _BYTE_LOW_BITS, chunk)
        control_flags = difference & ~chunk & _BYTE_HIGH_BITS
        byte_count = count_trailing_zeros(control_flags) >> 3
        is_word_end = byte_count < _CHUNK_BYTES and is_whitespace(text[offset + byte_count])
        # A control character that is not whitespace belongs to the word.
        byte_count = byte_count if is_word_end else min(byte_count + 1, _CHUNK_BYTES)
        word_bytes = chunk if byte_count == _CHUNK_BYTES else chunk & ((1 << 8 * byte_count) - 1)
        high_bits = (word_hash >> 29) & 0x7FFFFFFFF  # A logical shift.
        word_hash = mix_bits(word_hash ^ high_bits, byte_count)
        word_hash = mix_bits(word_hash ^ word_bytes, 0)
        offset += byte_count
        if is_word_end:
            return (word_hash if word_hash else 1), offset


@inline
def _find_slot(slots: Array, word_hash: int) -> int:
    """Return the index of the slot that holds `word_hash`, or of the empty slot for it."""
    mask = len(slots) - 1
    slot = (word_hash >> _SLOT_INDEX_SHIFT) & mask
    while slots[slot].word_hash != word_hash and slots[slot].word_hash != 0:
        slot = (slot + 1) & mask
    return slot


@inline
def find_word(slots: Array, word_hash: int) -> int:
    """Return the id of the word with `word_hash` in `WordTable.slots`, or NOT_FOUND."""
    entry = slots[_find_slot(slots, word_hash)]
    return entry.id if entry.word_hash else NOT_FOUND


@kernel
def _copy_entries(old_slots: Array, new_slots: Array) -> None:
    """Insert every entry of `old_slots` into the larger table `new_slots` (rehashing)."""
    for entry in old_slots:
        if entry.word_hash:
            new_slots[_find_slot(new_slots, entry.word_hash)] = entry


@kernel
def _encode_until_half_full(
    text: Array, offset: int, slots: Array, word_count: int, buffers: _EncodingBuffers
) -> tuple[int, int, int]:
    """Encode `text` from `offset`, adding new words to a table that holds `word_count` words.

    Stops at the end of the text or when the table is half full, so a probe always finds an empty
    slot. Returns the offset reached, and the lengths written to the two `buffers`.
    """
    id_count = 0
    new_byte_count = 0
    while offset < len(text) and 2 * word_count < len(slots):
        if not is_whitespace(text[offset]):
            word_start = offset
            word_hash, offset = hash_word(text, offset)
            entry = slots[_find_slot(slots, word_hash)]
            if not entry.word_hash:
                entry.word_hash = word_hash
                entry.id = word_count
                word_count += 1
                for index in range(word_start, offset + 1):
                    buffers.new_words[new_byte_count] = text[index] if index < offset else NEWLINE
                    new_byte_count += 1
            buffers.ids[id_count] = entry.id
            id_count += 1
        # `text[offset]` is whitespace. To avoid a branch, EOS is always written, and is
        # overwritten later unless the whitespace is a newline.
        buffers.ids[id_count] = EOS
        id_count += text[offset] == NEWLINE
        offset += 1
    return offset, id_count, new_byte_count
