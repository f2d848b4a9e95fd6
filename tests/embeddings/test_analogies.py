"""Analogy accuracy, against gensim."""

import numpy as np

from asrlm.embeddings.analogies import analogy_accuracy
from tests.embeddings.helpers import convert_to_gensim, make_random_vectors


def test_analogy_accuracy_matches_gensim(tmp_path):
    vectors = make_random_vectors(60, 4)
    vectors.words[30:45] = [word.upper() for word in vectors.words[:15]]  # Case variants.
    lower_case_words = vectors.words[:30] + vectors.words[45:]
    rng = np.random.default_rng(1)
    lines = []
    for section in ("family", "gram1"):
        lines.append(f": {section}")
        for _ in range(200):
            a, b, c = rng.choice(lower_case_words, 3, replace=False).tolist()
            best_or_second_answer = vectors.analogy(a, b, c)[rng.integers(2)].word
            lines.append(f"{a} {b} {c} {best_or_second_answer}".title())
    path = tmp_path / "q.txt"
    path.write_text("\n".join(lines))

    actual = analogy_accuracy(vectors, path, 55)
    _, gensim_sections = convert_to_gensim(vectors).evaluate_word_analogies(path, 55)
    expected = [
        (len(section["correct"]), len(section["correct"]) + len(section["incorrect"]))
        for section in gensim_sections
    ]
    assert [(counts.correct, counts.asked) for counts in actual.totals.values()] == expected
    assert 0 < actual.total.correct < actual.total.asked < actual.total.questions == 400
