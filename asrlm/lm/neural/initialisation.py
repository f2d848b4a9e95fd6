"""The vocabulary and initial weights for training: random, pretrained, or from a base model.

The shortlist is the frequent words that have their own class (softmax output). All other words
share the out-of-shortlist (OOS) class. `embedding` and `output_bias` have one row for each class,
then one for each tail cluster of the adaptive softmax.
"""

import logging
import math
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch

from asrlm.embeddings.vectors import Vectors, normalise_rows
from asrlm.lm.neural.architecture import FIRST_WORD_CLASS, LMArchitecture
from asrlm.lm.neural.byte_encoding import BYTE_CLASS_COUNT
from asrlm.lm.neural.network import LMNetwork
from asrlm.lm.neural.weights import NeuralLMWeights
from asrlm.text.corpus import Corpus
from asrlm.text.vocabulary import BOS, SPECIAL_TOKENS, UNK, Vocabulary
from asrlm.training.hyperparameters import Hyperparameters
from asrlm.training.optimisation import build_with_seed
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

log = logging.getLogger(__name__)

_MIN_SHORTLIST_COUNT = 2  # Singletons are the training examples of the out-of-shortlist class.
_MIN_FINE_TUNING_SHORTLIST_COUNT = 5  # Fine-tuning adds words with this count to the shortlist.
_MAX_OOS_WORDS = 100_000  # Out-of-shortlist words in the unigram, which is used without an n-gram.
_MIN_BASE_UNIGRAM_TOKENS = 100_000  # The base model's unigram counts as at least this many tokens.
_MIN_UNIGRAM_PROB = 1e-99
_MAX_AVERAGED_WORDS = 1000  # New embeddings are the mean of at most this many existing ones.
_PRETRAINED_EMBEDDING_RMS = 0.1  # Pretrained vectors are scaled to this root mean square.
_MIN_PRETRAINED_WORDS = 2  # A single vector is zero after the mean is subtracted.
_MAX_BINCOUNT_TOKENS = 10_000_000  # np.bincount copies its input to int64.


def initialise_weights(corpus: Corpus, hyperparameters: Hyperparameters) -> NeuralLMWeights:
    """Return a randomly initialised network, with the shortlist and the unigram of corpus."""
    counts = _count_words(corpus)
    candidates = [word for word in _sort_by_count(counts) if counts[word] >= _MIN_SHORTLIST_COUNT]
    shortlist = candidates[: hyperparameters.shortlist]
    architecture = LMArchitecture(
        classes=FIRST_WORD_CLASS + len(shortlist),
        embedding=hyperparameters.embedding,
        hidden=hyperparameters.hidden,
        network=hyperparameters.kind,
        layers=hyperparameters.layers,
        order=hyperparameters.order,
        carry=hyperparameters.carry,
        plain=hyperparameters.plain,
        softmaxes=hyperparameters.softmaxes,
    )
    if architecture.is_character_level:
        architecture = replace(architecture, classes=BYTE_CLASS_COUNT)
    network = build_with_seed(lambda: LMNetwork(architecture), hyperparameters.seed)
    counts[SPECIAL_TOKENS[UNK]] += 1
    vocabulary, unigram = _estimate_unigram(shortlist, counts)
    return NeuralLMWeights(network, vocabulary, unigram)


def extend_weights(
    base: NeuralLMWeights, corpus: Corpus, hyperparameters: Hyperparameters
) -> NeuralLMWeights:
    """Return a copy of base for fine-tuning on corpus.

    The frequent new words of corpus join the shortlist, and all its words join the unigram.
    """
    counts = _count_words(corpus)
    architecture = replace(base.network.architecture, carry=hyperparameters.carry)
    shortlist = list(base.shortlist[1:])  # Excluding </s>.
    if not architecture.is_character_level:
        base_words = set(shortlist)
        new_words = [
            word
            for word in _sort_by_count(counts)
            if counts[word] >= _MIN_FINE_TUNING_SHORTLIST_COUNT and word not in base_words
        ]
        shortlist += new_words[: hyperparameters.shortlist]
        architecture = replace(architecture, classes=FIRST_WORD_CLASS + len(shortlist))
    base_token_count = max(len(corpus.tokens), _MIN_BASE_UNIGRAM_TOKENS)
    base_counts = np.exp(base.unigram.astype(float)) * base_token_count
    # Counter.update adds the base model's pseudo-counts to the counts of corpus.
    counts.update(dict(zip(base.vocabulary.words, base_counts.tolist(), strict=True)))
    network = _extend_network(base.network, architecture)
    vocabulary, unigram = _estimate_unigram(shortlist, counts)
    return NeuralLMWeights(network, vocabulary, unigram)


def _count_words(corpus: Corpus) -> Counter[str]:
    counts = np.bincount(corpus.tokens, minlength=len(corpus.vocabulary))
    return Counter(dict(zip(corpus.vocabulary.words, counts.tolist(), strict=True)))


def _sort_by_count(counts: Counter[str]) -> list[str]:
    """Return the words other than special tokens, the most frequent first."""
    return [word for word, _ in counts.most_common() if word not in SPECIAL_TOKENS]


def _estimate_unigram(shortlist: list[str], counts: Counter[str]) -> tuple[Vocabulary, Array]:
    """Return the model's vocabulary, and the float32 log-probability of each of its words."""
    shortlist_words = set(shortlist)
    oos_words = [word for word in _sort_by_count(counts) if word not in shortlist_words]
    words = [*SPECIAL_TOKENS, *shortlist, *oos_words[:_MAX_OOS_WORDS]]
    # A corpus with a fixed vocabulary can have words that never occur.
    word_counts = np.array([counts[word] or 1 for word in words], float)
    word_counts[BOS] = 0
    probs = np.maximum(word_counts / word_counts.sum(), _MIN_UNIGRAM_PROB)
    return Vocabulary(words), np.log(probs).astype(np.float32)


@torch.no_grad()
def _extend_network(base: LMNetwork, architecture: LMArchitecture) -> LMNetwork:
    """Return a copy of base with the additional classes and softmax clusters of architecture.

    Each new row of the embeddings and biases starts as the mean over the rarest base words.
    """
    base_class_count = base.architecture.classes
    cluster_starts = [0, *base.architecture.cluster_ends[:-1]]
    first_rare_class = max(
        base_class_count - _MAX_AVERAGED_WORDS, base_class_count // 2, cluster_starts[-1]
    )
    new_class_count = architecture.classes - base_class_count
    new_cluster_count = len(architecture.cluster_ends) - len(base.architecture.cluster_ends)
    state_dict = dict(base.state_dict())
    for name in ("embedding", "output_bias"):
        class_rows = state_dict[name][:base_class_count]
        cluster_rows = state_dict[name][base_class_count:]
        mean_row = class_rows[first_rare_class:].mean(dim=0)
        new_class_rows = mean_row.expand(new_class_count, *mean_row.shape)
        new_cluster_rows = mean_row.expand(new_cluster_count, *mean_row.shape)
        state_dict[name] = torch.cat([class_rows, new_class_rows, cluster_rows, new_cluster_rows])
    network = build_with_seed(lambda: LMNetwork(architecture), 0)
    network.load_state_dict(state_dict)
    return network


@torch.no_grad()
def initialise_embeddings(weights: NeuralLMWeights, vectors: Vectors) -> None:
    """Set the embeddings of the shortlist words that have a pretrained vector, in place.

    The vectors are normalised, centred, and scaled to one length. The softmax shares these rows, so
    a vector's length or a common offset would act as a word's frequency, which the biases already
    model. The rows of the other words and of the softmax clusters stay random.
    """
    words = weights.shortlist[1:]  # Excluding </s>.
    vector_row_by_class = {}
    for class_id, word in enumerate(words, FIRST_WORD_CLASS):
        vector_row = vectors.find_row(word)
        if vector_row is not None:
            vector_row_by_class[class_id] = vector_row
    match_count = len(vector_row_by_class)
    if match_count < _MIN_PRETRAINED_WORDS:
        raise InputError(
            f"`vectors` has {match_count} of the {len(words):,} words in the shortlist, "
            f"expected at least {_MIN_PRETRAINED_WORDS}"
        )
    unit_vectors = vectors.get_unit_vectors(list(vector_row_by_class.values()))
    directions = normalise_rows(unit_vectors - unit_vectors.mean(axis=0))
    norm = _PRETRAINED_EMBEDDING_RMS * math.sqrt(directions.shape[1])
    weights.network.embedding[list(vector_row_by_class)] = torch.from_numpy(directions) * norm
    log.info(
        "Initialised %s of the %s shortlist words from pretrained vectors",
        f"{match_count:,}",
        f"{len(words):,}",
    )


@torch.no_grad()
def initialise_output_bias(network: LMNetwork, text: Array) -> None:
    """Set the softmax biases to the add-one smoothed unigram distribution of the classes in text.

    The biases of each cluster are centred, because bfloat16 is most precise near zero.
    """
    architecture = network.architecture
    chunks = np.array_split(text, len(text) // _MAX_BINCOUNT_TOKENS + 1)
    counts = sum(np.bincount(chunk, minlength=architecture.classes) for chunk in chunks)
    log_counts = torch.from_numpy(np.log(np.add(counts, 1.0))).float()
    clusters = [log_counts[start:end] for start, end in pairwise([0, *architecture.cluster_ends])]
    class_biases = [cluster - cluster.mean() for cluster in clusters]
    # The tail clusters compete in the head softmax, so they share the first cluster's offset.
    tail_log_counts = torch.tensor([cluster.logsumexp(0) for cluster in clusters[1:]])
    cluster_biases = tail_log_counts - clusters[0].mean()
    network.output_bias.copy_(torch.cat([*class_biases, cluster_biases]))
