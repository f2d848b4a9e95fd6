"""Small inputs and brute-force reference implementations that the tests share."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st

import asrlm

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "samples" / "synthetic.wav"
SAMPLE_TEXT = "the old man opened the door and looked out into the garden"

# The labels of a character model: the blank, the word separator and the letters.
LETTERS = ["<pad>", "|", *"abcdefghijklmnopqrstuvwxyz'"]
SENTENCES = [
    "the cat sat on the mat",
    "the dog sat on the log",
    "a cat saw the dog",
    "a dog saw a cat on the mat",
    "the cat saw a rare bird",
]

# Decoder options that disable pruning.
BEAMS_OFF = {
    "beam": math.inf,
    "token_beam": math.inf,
    "lattice_beam": math.inf,
    "max_hypotheses": 10**6,
}

SEEDS = st.integers(0, 2**32 - 1)


def require_shared_data(name):
    """Return the path of a development data file, or skip the test if it is absent."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs the development data in ../shared/data/{name}")
    return path


def read_file_tree(directory="."):
    """Return the bytes of each file under directory, and None for each subdirectory.

    The keys are paths relative to directory.
    """
    return {
        path.relative_to(directory): path.read_bytes() if path.is_file() else None
        for path in Path(directory).rglob("*")
    }


def make_corpus(lines):
    """Return a Corpus of lines that are already tokenised."""
    return asrlm.Corpus.from_lines(lines, tokenised=True)


def make_ngram(lines, order=3, prune=()):
    """Return an n-gram LM that is estimated from tokenised lines."""
    return asrlm.train_ngram(make_corpus(lines), order, prune)


def make_random_sentences(rng, words, count, longest=8):
    """Return `count` sentences of 1 to `longest - 1` words, drawn from a Zipf distribution."""
    zipf_weights = 1 / np.arange(1, len(words) + 1)
    word_probs = zipf_weights / zipf_weights.sum()
    lengths = rng.integers(1, longest, count)
    return [" ".join(rng.choice(words, length, p=word_probs)) for length in lengths]


def make_log_probs(rows, labels=LETTERS, rest=1e-6):
    """Return float32 emissions of shape (len(rows), len(labels)).

    Each row is a label, or a mapping of label to probability. Every other label has the
    probability `rest`, before normalisation.
    """
    probs = np.full((len(rows), len(labels)), rest)
    for frame, row in zip(probs, rows, strict=True):
        label_probs = row if isinstance(row, dict) else {row: 1}
        for label, prob in label_probs.items():
            frame[labels.index(label)] = prob
    return np.log(probs / probs.sum(axis=1, keepdims=True)).astype(np.float32)


def make_ctc_alignment(text):
    """Return the rows of text for `make_log_probs`, with a blank after each character."""
    return [label for letter in text.replace(" ", "|") for label in (letter, "<pad>")]


def make_ambiguous_log_probs(text, other, odds=0.55):
    """Return emissions that are ambiguous between text and `other`, which has the same length.

    Where the two differ, the letter of text has the probability `odds`.
    """
    label_pairs = zip(make_ctc_alignment(text), make_ctc_alignment(other), strict=True)
    rows = [
        label if label == other_label else {label: odds, other_label: 1 - odds}
        for label, other_label in label_pairs
    ]
    return make_log_probs(rows)


def make_random_log_probs(rng, frames, labels, sharpness=2):
    """Return random emissions of shape (frames, labels) that favour label 0, the blank.

    `sharpness` is the standard deviation of the logits.
    """
    logits = rng.normal(size=(frames, labels)) * sharpness
    logits[:, 0] += 1
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def compute_ctc_log_probs(log_probs, labels, blank=0):
    """Return the CTC log-probability of every text, by enumerating all alignments."""
    text_log_probs = {}
    for alignment in itertools.product(range(len(labels)), repeat=len(log_probs)):
        tokens = [labels[label] for label, _ in itertools.groupby(alignment) if label != blank]
        words = "".join(tokens).replace("|", " ").replace("▁", " ").split()
        text = " ".join(words)
        score = sum(frame[label] for frame, label in zip(log_probs, alignment, strict=True))
        text_log_probs[text] = np.logaddexp(text_log_probs.get(text, -np.inf), score)
    return text_log_probs


def make_random_lattice(rng, words, nodes=6):
    """Return a lattice from unsorted arcs with epsilons, duplicate word sequences and a dead end.

    `nodes` is the number of nodes on the longest path.
    """
    node_pairs = [(node, node + 1) for node in range(nodes - 1)]
    node_pairs += [sorted(rng.choice(nodes, 2, replace=False)) for _ in range(nodes)]
    non_coaccessible_node = nodes
    node_pairs += [(1, non_coaccessible_node), node_pairs[0]]
    node_ids = rng.permutation(nodes + 1)
    arcs = []
    for source, target in node_pairs:
        word = str(rng.choice(["", *words]))
        times = source / 10, target / 10
        scores = -3 * rng.random(2)
        arcs.append((node_ids[source], node_ids[target], word, *times, *scores))
    weights = {"acoustic": 1.0, "graph": 0.5}
    return asrlm.Lattice.from_arcs(
        arcs, weights, word_bonus=0.3, start=node_ids[0], end=node_ids[nodes - 1]
    )


def enumerate_paths(lattice, node=0):
    """Return (text, arc indices) for every path from node to the final node."""
    if node == lattice.node_count - 1:
        return [("", [])]
    paths = []
    for arc in np.flatnonzero(lattice.arcs.source == node):
        word = lattice.words[lattice.arcs.word[arc]]
        for suffix_text, suffix_arcs in enumerate_paths(lattice, lattice.arcs.target[arc]):
            paths.append((f"{word} {suffix_text}".strip(), [arc, *suffix_arcs]))
    return paths


def score_all_paths(lattice):
    """Return (text, weighted score) for every path."""
    return [(text, lattice.weighted_scores[arcs].sum()) for text, arcs in enumerate_paths(lattice)]


def rank_word_sequences(lattice):
    """Return the best score of every word sequence, by text, in descending order of score."""
    return {transcript.text: transcript.score for transcript in lattice.nbest(10**4)}
