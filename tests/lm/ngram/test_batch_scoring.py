"""Scoring many tokens at once, against advancing one word at a time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrlm.text.vocabulary import EOS
from tests.helpers import SEEDS, SENTENCES, make_corpus, make_random_sentences
from tests.lm.ngram.helpers import WORDS, compute_transition_tables, make_random_lm


@given(SEEDS, st.integers(1, 6), st.booleans())
def test_score_with_states_matches_advance(seed, order, is_quantised):
    lm = make_random_lm(seed, order=order, sentence_count=200, prune=[0, seed % 2][:order])
    if is_quantised:
        lm = lm.quantised()
    corpus = make_corpus(make_random_sentences(np.random.default_rng(seed), [*WORDS, "new"], 260))
    tokens = lm.vocabulary.get_ids(corpus.vocabulary.words)[corpus.tokens]
    probs, next_states = compute_transition_tables(lm)
    expected_states = [lm.start_state]
    for word in tokens[:-1]:
        state = lm.start_state if word == EOS else next_states[expected_states[-1], word]
        expected_states.append(state)
    actual_scores, actual_states = lm.score_with_states(tokens)
    assert actual_states.tolist() == expected_states
    assert np.allclose(actual_scores, np.log(probs[expected_states, tokens]))


def test_scores_matches_score_of_each_sentence(ngram):
    sentences = [*SENTENCES, "", "<s> the\nzebra </s> sat </s>", "a\xa0cat"]
    assert ngram.scores(sentences) == pytest.approx([ngram.score(text) for text in sentences])
    assert len(ngram.scores([])) == 0
