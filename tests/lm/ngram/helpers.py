"""Random n-gram models, brute-force views of a model, and file corruption."""

import math

import numpy as np

import asrlm
from asrlm.lm.ngram.rows import expand_word_ids
from asrlm.lm.ngram.store import ROOT
from tests.helpers import make_ngram, make_random_sentences

WORDS = [f"w{i}" for i in range(30)]


def make_random_lm(seed, words=WORDS, order=3, sentence_count=80, prune=()):
    """Return a Kneser-Ney model of random sentences."""
    sentences = make_random_sentences(np.random.default_rng(seed), words, sentence_count)
    return make_ngram(sentences, order, prune)


def compute_transition_tables(lm):
    """Return the probabilities and the next states, each as [state_count, vocabulary_size]."""
    shape = len(lm.store.shorter), len(lm.vocabulary)
    states, words = np.indices(shape).reshape(2, -1)
    log_probs, next_states = lm.advance(states, words)
    return np.exp(log_probs).reshape(shape), next_states.reshape(shape)


def compute_prob_table(lm):
    """Return P(word | state) as [state_count, vocabulary_size]."""
    probs, _ = compute_transition_tables(lm)
    return probs


def compute_next_word_probs(lm, state):
    """Return P(word | state) for every word."""
    words = np.arange(len(lm.vocabulary))
    log_probs, _ = lm.advance(np.full(len(words), state), words)
    return np.exp(log_probs)


def score_from_empty_context(lm, words):
    """Return the log-probability of each word, without <s> before the first."""
    states, scores = np.array([ROOT]), []
    for word in words:
        log_probs, states = lm.advance(states, lm.vocabulary.get_ids([word]))
        scores.append(log_probs[0])
    return np.array(scores)


def compute_ngram_prob(lm, ngram):
    """Return the probability of the last word of `ngram`, given the others."""
    return math.exp(score_from_empty_context(lm, ngram)[-1])


def get_ngram_log_probs(lm):
    """Return a dictionary from each stored n-gram, as a tuple of words, to its log-probability."""
    words, levels = np.array(lm.vocabulary.words), lm.unpack_levels()
    return {
        tuple(ngram): float(log_prob)
        for ids, level in zip(expand_word_ids(levels), levels, strict=True)
        for ngram, log_prob in zip(words[ids.T].tolist(), level.log_prob, strict=True)
    }


def corrupt_bytes(original, rng):
    """Return `original` with one random truncation, bit flip, overwrite, deletion or insertion."""
    data = bytearray(original)
    offset = rng.integers(len(data))
    match rng.integers(5):
        case 0:
            del data[offset:]
        case 1:
            data[offset] ^= 1 << rng.integers(8)
        case 2:
            data[offset : offset + 4] = rng.bytes(4)
        case 3:
            del data[offset : offset + rng.integers(1, 40)]
        case 4:
            insertions = [b"9", b"\n", b" ", b"-", b"e99", b"\\4-grams:\n", b"\0"]
            data[offset:offset] = rng.choice(insertions)
    return bytes(data)


def load_corrupted_copies(path, copy_count):
    """Yield the corrupted copies that load. The others must raise a one-line error."""
    original, rng = path.read_bytes(), np.random.default_rng(0)
    for index in range(copy_count):
        copy_path = path.with_name(f"{index}.{path.name}")
        copy_path.write_bytes(corrupt_bytes(original, rng))
        try:
            yield asrlm.load_lm(copy_path)
        except asrlm.InputError as error:
            assert str(error).startswith(str(copy_path))
            assert "\n" not in str(error)
