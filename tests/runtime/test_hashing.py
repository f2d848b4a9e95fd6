"""Hash functions and open-addressing tables."""

import numpy as np

from asrlm.runtime.hashing import combine_hash, compute_table_size, find_slot, hash_pair_32
from asrlm.runtime.jit import kernel


def test_combine_hash_distinguishes_all_pairs_of_small_values():
    @kernel
    def fill_hashes(hashes):
        for index in range(len(hashes)):
            hashes[index] = combine_hash(combine_hash(0, index // 200), index % 200)

    hashes = np.zeros(200**2, np.int64)
    fill_hashes(hashes)
    assert len(np.unique(hashes)) == len(hashes)


def test_hash_pair_32_distributes_consecutive_values_evenly():
    @kernel
    def fill_hashes(hashes):
        for index in range(len(hashes)):
            hashes[index] = hash_pair_32(index // 100, index % 100)

    hashes = np.empty(6400, np.int64)
    fill_hashes(hashes)
    assert 0 <= hashes.min() <= hashes.max() < 2**32
    assert np.bincount(hashes % 64).max() < 150


def test_find_slot_assigns_one_slot_to_each_key():
    @kernel
    def insert_keys(table, keys):
        for key in keys:
            table[find_slot(table, key)] = key

    keys = np.arange(1, 128)
    table = np.zeros(compute_table_size(len(keys)), np.int64)
    insert_keys(table, np.tile(keys, 2))
    assert sorted(table[table != 0]) == list(keys)
