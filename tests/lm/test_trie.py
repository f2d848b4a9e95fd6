from hypothesis import given
from hypothesis import strategies as st

from asrlm.lm.trie import HASH_BASE, compute_key_steps


@given(st.lists(st.lists(st.integers(1, 70_000), max_size=40)), st.integers(0, 2**64 - 1))
def test_key_step_equals_appending_each_letter(sequences, key):
    multipliers, increments = (steps.tolist() for steps in compute_key_steps(sequences))
    for letters, multiplier, increment in zip(sequences, multipliers, increments, strict=True):
        expected = key
        for letter in letters:
            expected = expected * HASH_BASE + letter
        assert (key * multiplier + increment) % 2**64 == expected % 2**64
