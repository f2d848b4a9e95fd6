"""Incremental scoring, against scoring whole sentences."""

import numpy as np
import pytest


@pytest.mark.parametrize(("exact", "tolerance"), [(True, 1e-3), (False, 0.5)])
def test_score_words_matches_sentence_scores(neural_lm, ngram, exact, tolerance):
    lm = neural_lm.with_backoff(ngram)
    texts = ["</s>", "", "the", "then", "cat", "CAT", "żółw", "rare"]
    eos_index, skipped_index = 0, 1
    word_ids, _ = ngram.word_index.look_up_words(texts)
    word_ids[skipped_index] = -1
    stepper = lm.make_stepper(texts, word_ids, exact=exact)
    rng = np.random.default_rng(0)
    histories = stepper.make_start_history()
    ngram_states = np.array([ngram.start_state])
    prefixes = [""]
    for _ in range(4):
        rows = rng.integers(len(prefixes), size=12)
        words = rng.integers(2, len(texts), size=12)
        words[0] = eos_index
        ngram_scores, next_states = ngram.advance(ngram_states[rows], word_ids[words])
        actual = stepper.score_words(histories, rows, words, ngram_states[rows], ngram_scores)
        next_prefixes = [
            f"{prefixes[row]} {texts[word]}" for row, word in zip(rows, words, strict=True)
        ]
        expected = [lm.word_scores(prefix)[len(prefix.split()) - 1] for prefix in next_prefixes]
        assert actual == pytest.approx(expected, abs=tolerance)

        # The first two histories get no word and a skipped token, so they do not change.
        words[:2] = -1, skipped_index
        next_states[:2] = ngram_states[rows[:2]]
        next_prefixes[:2] = [prefixes[row] for row in rows[:2]]
        histories = stepper.append_words(histories, rows, words)
        ngram_states = next_states
        prefixes = next_prefixes


def test_stepper_accepts_no_word_and_empty_batch(neural_lm):
    stepper = neural_lm.make_stepper(["</s>"], np.array([2]), exact=False)
    start_history = stepper.make_start_history()
    empty = np.zeros(0, int)
    assert stepper.append_words(start_history, np.array([0]), np.array([-1])).equal(start_history)
    assert len(stepper.append_words(start_history, empty, empty)) == 0
    assert len(stepper.score_words(start_history, empty, empty, empty, np.zeros(0))) == 0
