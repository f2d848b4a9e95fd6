"""Integer hashing and an open-addressing hash table, for Numba kernels.

Every hash is built from one mixing function, `mix_bits` (multiplicative hashing). There are two
strengths. `hash_pair_32` mixes once and only selects a slot, in tables that compare the full keys.
`combine_hash` mixes twice, so that its result can stand in for the sequence that was hashed.

Hash values exist only in memory: no file format depends on them.
"""

from asrlm.runtime.jit import inline, multiply_add
from asrlm.utils.arrays import Array

# Both are odd, so multiplication by them is a bijection modulo 2**64.
_MIX_MULTIPLIER = 0x2545F4914F6CDD1D
_PAIR_MULTIPLIER = 0x632BE59BD9B4E019


@inline
def mix_bits(value: int, increment: int) -> int:
    """Return `value * _MIX_MULTIPLIER + increment` modulo 2**64, as an int64.

    An output bit depends only on the input bits at or below it. Callers must therefore use the
    high bits of the result, or XOR them into the low bits.
    """
    return multiply_add(value, _MIX_MULTIPLIER, increment)


@inline
def hash_pair_32(first: int, second: int) -> int:
    """Return a hash in [0, 2**32) of two int64 values, by multiply-shift hashing."""
    pair_key = multiply_add(second, _PAIR_MULTIPLIER, first)
    return (mix_bits(pair_key, 0) >> 32) & 0xFFFFFFFF


@inline
def combine_hash(key: int, value: int) -> int:
    """Return the int64 hash of a sequence, from the hash `key` of its prefix and its last value."""
    key = mix_bits(key, _MIX_MULTIPLIER)  # The increment keeps 0 from being a fixed point.
    key = multiply_add(value, 1, key ^ (key >> 29))  # Wrapping addition.
    key = mix_bits(key, 0)
    return key ^ (key >> 32)


def compute_table_size(entry_count: int) -> int:
    """Return a power-of-two table size whose load factor with `entry_count` keys is below 0.5."""
    return 2 << entry_count.bit_length()


@inline
def find_slot(table: Array, key: int) -> int:
    """Return the index of `key` in `table`, or of the empty slot for it, by linear probing.

    `table` is an integer array whose length is a power of two. 0 marks an empty slot, so `key`
    must not be 0, and at least one slot must be empty.
    """
    mask = len(table) - 1
    slot = combine_hash(key, 0) & mask
    while table[slot] and table[slot] != key:
        slot = (slot + 1) & mask
    return slot
