"""Training of word2vec."""

import pytest

import asrlm
from asrlm.embeddings.word2vec import train_vectors
from tests.embeddings.helpers import TOPICS, make_topic_sentences, require_gensim
from tests.helpers import make_corpus


@pytest.mark.parametrize("kind", ["cbow", "skip-gram"])
def test_train_vectors_clusters_topics_and_is_reproducible(kind):
    require_gensim()
    corpus = make_corpus([*make_topic_sentences(), "<unk> " * 9 + "rare"])
    vectors, same_seed, other_seed = (
        train_vectors(corpus, kind, dimensions=8, epochs=5, seed=seed) for seed in (1, 1, 2)
    )
    assert sorted(vectors.words) == sorted(word for words in TOPICS for word in words)
    assert all(vectors.nearest(word, 1)[0].word[:3] == word[:3] for word in vectors.words)
    assert (vectors.matrix == same_seed.matrix).all()
    assert (vectors.matrix != other_seed.matrix).any()


def test_train_vectors_uses_words_beyond_gensim_sentence_limit():
    require_gensim()
    filler_words = [f"f{index % 300}" for index in range(12_000)]
    line = " ".join(filler_words + make_topic_sentences())
    vectors = train_vectors(make_corpus([line]), dimensions=8, epochs=5)
    assert all(vectors.nearest(word, 1)[0].word in TOPICS[1] for word in TOPICS[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "glove"}, "`kind` must be cbow or skip-gram, got 'glove'"),
        ({"window": 20_001}, "`window` must be from 1 to 20,000, got 20001"),
        ({"epochs": 0}, "`epochs` must be >= 1, got 0"),
    ],
)
def test_train_vectors_names_invalid_parameter(options, message):
    with pytest.raises(asrlm.InputError, match=message):
        train_vectors("absent.txt", **options)
