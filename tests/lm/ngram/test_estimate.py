"""Counting and estimation, against the definitions and against KenLM's lmplz."""

import shutil
import subprocess
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrlm
from tests.helpers import (
    SEEDS,
    SENTENCES,
    make_corpus,
    make_ngram,
    make_random_sentences,
    require_shared_data,
)
from tests.lm.ngram.helpers import (
    WORDS,
    compute_next_word_probs,
    compute_ngram_prob,
    compute_prob_table,
    get_ngram_log_probs,
    make_random_lm,
)


def count_raw_ngrams(sentences, order):
    """Return the count of each n-gram up to `order`, except the unigram <s>."""
    counts = Counter()
    for sentence in sentences:
        words = ("<s>", *sentence.split(), "</s>")
        for end in range(2, len(words) + 1):
            counts.update(words[start:end] for start in range(max(end - order, 0), end))
    return counts


def compute_reference_discounts(counts):
    """Return the modified Kneser-Ney discounts for the counts 1, 2 and 3 or more."""
    n = Counter(counts)
    if n[1] and n[2] and n[3]:
        discounts = [k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3)]
        if min(discounts) > 0:
            return discounts
    return [0.5, 1, 1.5]


def build_reference_kneser_ney(sentences, order, threshold):
    """Return a function that computes P(word | context) directly from the definition."""
    raw_counts = count_raw_ngrams(sentences, order)
    predecessor_counts = Counter(ngram[1:] for ngram in raw_counts)
    counts = {
        ngram: count if len(ngram) == order or ngram[0] == "<s>" else predecessor_counts[ngram]
        for ngram, count in raw_counts.items()
    }
    successors = defaultdict(list)
    for ngram in counts:
        successors[ngram[:-1]].append(ngram)
    discounts = {
        n: compute_reference_discounts(count for ngram, count in counts.items() if len(ngram) == n)
        for n in range(1, order + 1)
    }

    def get_discounted_count(ngram):
        is_pruned = len(ngram) > 1 and raw_counts[ngram] <= threshold
        if is_pruned or ngram not in counts:
            return 0
        return counts[ngram] - discounts[len(ngram)][min(counts[ngram], 3) - 1]

    def compute_prob(context, word):
        lower_prob = compute_prob(context[1:], word) if context else 1 / (len(successors[()]) + 1)
        total = sum(counts[ngram] for ngram in successors[context])
        if not total:
            return lower_prob
        reserved_count = total - sum(map(get_discounted_count, successors[context]))
        return (get_discounted_count((*context, word)) + reserved_count * lower_prob) / total

    return compute_prob


@given(SEEDS, st.integers(1, 5), st.integers(0, 2))
def test_train_ngram_matches_kneser_ney_definition(seed, order, threshold):
    rng = np.random.default_rng(seed)
    training = make_random_sentences(rng, WORDS, 150)
    lm = make_ngram(training, order, [0, threshold][:order])
    compute_prob = build_reference_kneser_ney(training, order, threshold)
    for sentence in training[:3] + make_random_sentences(rng, ["w0", "w1", "new", "w2"], 3):
        words = ("<s>", *sentence.split(), "</s>")
        expected = [
            compute_prob(words[max(i - order + 1, 0) : i], words[i]) for i in range(1, len(words))
        ]
        assert lm.word_scores(sentence) == pytest.approx(np.log(expected), abs=1e-4)


@pytest.mark.skipif(not shutil.which("lmplz"), reason="needs KenLM's lmplz on PATH")
@pytest.mark.parametrize("prune", [(0,), (0, 1), (1, 1, 2)])
def test_train_ngram_matches_lmplz(tmp_path, prune):
    sentences = [" ".join(row) for row in np.random.default_rng(0).zipf(1.4, (4000, 6)).astype(str)]
    command = ["lmplz", "-o", "3", "-S", "50M", "-T", tmp_path, "--prune", *map(str, prune)]
    text = "\n".join([*sentences, ""]).encode()
    (tmp_path / "lm.arpa").write_bytes(subprocess.check_output(command, input=text))
    expected = get_ngram_log_probs(asrlm.load_lm(tmp_path / "lm.arpa"))
    actual = get_ngram_log_probs(make_ngram(sentences, 3, prune))
    actual[("<s>",)] = 0  # lmplz writes 0 instead of -99.
    assert actual == pytest.approx(expected, abs=1e-4)


def test_train_ngram_reaches_reference_perplexity_on_penn_treebank():
    train, test = (
        asrlm.Corpus.read([require_shared_data(f"text/ptb/{split}.txt.xz")], tokenised=True)
        for split in ("train", "test")
    )
    lm = asrlm.train_ngram(train, 5)
    assert lm.perplexity(test).perplexity == pytest.approx(141.19, abs=0.05)
    assert lm.quantised().perplexity(test).perplexity == pytest.approx(141.19, abs=0.2)


@given(SEEDS, st.integers(1, 4))
def test_train_ngram_with_maximum_likelihood_gives_relative_frequencies(seed, order):
    sentences = make_random_sentences(np.random.default_rng(seed), WORDS[:6], 20)
    lm = asrlm.train_ngram(make_corpus(sentences), order, smoothing="ml")
    counts = count_raw_ngrams(sentences, order)
    for ngram, count in counts.items():
        total = sum(counts[other] for other in counts if other[:-1] == ngram[:-1])
        assert compute_ngram_prob(lm, ngram) == pytest.approx(count / total, rel=1e-5)
    assert compute_prob_table(lm).sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert lm.score("new") < -200


def test_train_ngram_is_independent_of_batch_size_and_thread_count(monkeypatch):
    expected = make_random_lm(0, order=4, sentence_count=300, prune=(2, 2, 3))
    monkeypatch.setattr("asrlm.lm.ngram.counting._MIN_BATCH_POSITIONS", 1)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(4), raising=False)
    actual = make_random_lm(0, order=4, sentence_count=300, prune=(2, 2, 3))
    assert actual.fingerprint == expected.fingerprint


def test_train_ngram_keeps_every_word_of_fixed_vocabulary():
    corpus = make_corpus(SENTENCES).limited_to(["zebra", "the", "bird"])
    lm = asrlm.train_ngram(corpus, 3, (1,))
    assert lm.vocabulary.words[3:] == ["the", "bird", "zebra"]
    assert compute_prob_table(lm).sum(axis=1) == pytest.approx(1, abs=1e-4)


def test_train_ngram_maps_words_outside_capped_vocabulary_to_unk():
    masked_sentences = [
        " ".join(word if word in ("the", "a", "cat") else "<unk>" for word in sentence.split())
        for sentence in SENTENCES
    ]
    expected = make_ngram(masked_sentences)
    actual = asrlm.train_ngram(make_corpus(SENTENCES).capped(3), 3)
    assert get_ngram_log_probs(actual) == get_ngram_log_probs(expected)


@pytest.mark.parametrize(
    "text",
    ["\n".join(SENTENCES[:4]) + "\n", "a b a\nb b a b\n", "no final newline", "a <unk> b\n<unk>\n"],
)
def test_train_ngram_uses_fallback_discounts_for_small_corpus(tmp_path, caplog, text):
    (tmp_path / "text").write_text(text)
    lm = asrlm.train_ngram(asrlm.Corpus.read([tmp_path / "text"]), 3)
    assert "fixed discounts" in caplog.text
    assert compute_next_word_probs(lm, lm.start_state).sum() == pytest.approx(1, abs=1e-4)
    assert text.split()[-1] in lm


@pytest.mark.parametrize(("order", "prune"), [(0, ()), (2, (0, 0, 1)), (3, (2, 1))])
def test_train_ngram_rejects_invalid_order_or_thresholds(order, prune):
    with pytest.raises(asrlm.InputError, match="order|prune"):
        make_ngram(SENTENCES, order, prune)
