"""Random sentences from n-grams and neural LMs."""

from collections import Counter

import numpy as np
import pytest

import asrlm
from asrlm.lm.neural.architecture import NEURAL_LM_KINDS
from asrlm.lm.sampling import CategoricalSampler
from tests.helpers import SENTENCES, make_ngram
from tests.lm.neural_models import get_trained_lm


@pytest.mark.parametrize("kind", NEURAL_LM_KINDS)
def test_generate_respects_prompt_seed_and_temperature(kind):
    lm = get_trained_lm(kind)
    sentences = asrlm.generate(lm, 8, prompt="the", seed=1, max_words=9)
    assert sentences == asrlm.generate(lm, 8, prompt="the", seed=1, max_words=9)
    assert sentences != asrlm.generate(lm, 8, prompt="the", seed=2, max_words=9)
    for sentence in sentences:
        assert sentence.split()[0] == "the"
        assert len(sentence.split()) <= 10

    (greedy_sentence,) = asrlm.generate(lm, prompt="the cat sat on", temperature=0)
    assert greedy_sentence.split()[4] == "the"

    for sentence in asrlm.generate(lm, 5, temperature=9, seed=0, max_words=3):
        assert sentence
        assert "<" not in sentence


@pytest.mark.parametrize("is_neural", [False, True])
def test_generate_samples_words_at_tempered_probabilities(is_neural):
    ngram = make_ngram([*SENTENCES, "the zebra sat"])
    lm = get_trained_lm("rnn").with_backoff(ngram) if is_neural else ngram
    words = ngram.vocabulary.words[2:]  # From </s> on.
    tempered_probs = np.exp([lm.word_scores(f"the {word}")[1] / 2 for word in words])
    counts = Counter(asrlm.generate(lm, 600, prompt="the", seed=0, temperature=2, max_words=1))
    actual = [counts[f"the {word}".removesuffix(" </s>")] / 600 for word in words]
    assert actual == pytest.approx(tempered_probs / tempered_probs.sum(), abs=0.05)


def test_categorical_sampler_rejects_nan_temperature():
    with pytest.raises(asrlm.InputError, match="temperature"):
        CategoricalSampler(0, float("nan"))
