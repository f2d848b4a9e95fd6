"""The weights that rescoring selects when none are tuned."""

import math

import pytest

import asrlm
from asrlm.lattice.formats.nbest_json import parse_nbest_entry
from asrlm.lattice.formats.serialisation import build_nbest_entry
from asrlm.rescoring.default_weights import DefaultWeightPolicy
from tests.helpers import LETTERS, make_ambiguous_log_probs, make_ngram


@pytest.mark.parametrize(
    ("score_names", "expected"),
    [
        (["lstm"], {"lstm": 0.4, "ngram": 0.1, "spelling": 0.5}),
        (["a", "b"], {"a": 0.4, "b": 0.4, "ngram": -0.2, "spelling": 0.6}),
        ([*"abcd"], {**dict.fromkeys("abcd", 0.2), "ngram": -0.2, "spelling": 0.6}),
    ],
)
def test_compute_weights_follows_the_documented_formulas(score_names, expected):
    first_pass_weights = {"acoustic": 1, "ngram": 0.4, "spelling": 0.4}
    lattice = asrlm.Lattice.from_arcs([(0, 1, "cat", 0, 1, -1, -1, 0)], first_pass_weights)
    policy = DefaultWeightPolicy(dict.fromkeys(score_names), frozenset(score_names), None, None)
    actual = policy.compute_weights(lattice, has_new_ngram=False, weight_scales={})
    assert actual == pytest.approx({"acoustic": 1, **expected})


def test_neural_weight_is_scaled_down_for_an_in_domain_ngram():
    in_domain = make_ngram(["enter a b c", "enter c a b", "rubout b a c", "thank u"] * 5)
    log_probs = make_ambiguous_log_probs("thank you", "thank   u")
    lattice = asrlm.Decoder(LETTERS, in_domain, lm_weight=0.55).lattice(log_probs)
    assert asrlm.rescore(lattice, "default", in_domain, weight=0.8).best().text != "thank u"
    assert asrlm.rescore(lattice, "default", in_domain).best().text == "thank u"


def test_weight_removed_from_the_neural_lm_goes_to_the_ngram(lstm):
    in_domain = make_ngram(["sat sat dog"] * 9)
    hypotheses = [{"text": "the cat sat", "score": 0}, {"text": "sat sat dog", "score": -0.1}]
    rescored = asrlm.rescore(parse_nbest_entry({"id": "a", "hyps": hypotheses}), lstm, in_domain)
    assert (rescored.best().text, rescored.weights["lstm"]) == ("sat sat dog", 0)


def test_bias_score_is_kept_and_its_weight_grows_with_the_lm_weights(lstm, ngram):
    arcs = [(0, 1, "the-cat", 0, 1, -1, -1, 7), (0, 1, "dog", 0, 1, -1, -1, 0)]
    lattice = asrlm.Lattice.from_arcs(arcs, {"acoustic": 1, "graph": 1, "bias": 1})
    rescored = asrlm.rescore(lattice.rescored(ngram, old_lm=ngram), lstm, weight=1).pruned(math.inf)
    assert rescored.best().scores["bias"] == 7
    assert rescored.weights["bias"] == pytest.approx(1.25)


@pytest.mark.parametrize("has_ngram", [False, True])
@pytest.mark.parametrize("name", ["lm", "internal_lm"])
def test_rescoring_a_saved_list_again_keeps_its_weights(lstm, ngram, name, has_ngram):
    hypotheses = [{"text": "the cat", "scores": {"am": -1, name: -2}}]
    weights = {"am": 1.0, name: -0.2}
    lattice = parse_nbest_entry({"id": "a", "weights": weights, "hyps": hypotheses})
    rescorer = asrlm.Rescorer(lstm, ngram if has_ngram else None, weight=0.3)
    once = rescorer(lattice)
    assert weights.items() <= once.weights.items()
    twice = rescorer(parse_nbest_entry(build_nbest_entry(once, 1)))
    assert twice.weights == pytest.approx(once.weights)


@pytest.mark.parametrize("backoff", ["default", "none"])
def test_default_weights_ignore_foreign_scores_the_second_time(backoff):
    hypotheses = [{"text": "the cat", "scores": {"am": -1, "lm": -2}}]
    rescorer = asrlm.Rescorer("default", backoff)
    once = rescorer(parse_nbest_entry({"id": "a", "hyps": hypotheses}))
    assert rescorer(once).weights == pytest.approx(once.weights)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("The cat", 0.01), ("the cat.", 0.01), ("the cat", 0.3), ("THE <unk> CAT", 0.3)],
)
def test_only_bundled_lms_get_less_weight_on_a_written_list(lstm, text, expected):
    def score_zero(texts):
        return [0] * len(texts)

    lattice = parse_nbest_entry({"id": "a", "hyps": [{"text": text, "score": -1}]})
    rescorer = asrlm.Rescorer(["default", score_zero], "default")
    once = rescorer(lattice)
    assert (once.weights["lstm"], once.weights["score_zero"]) == pytest.approx((expected, 0.3))
    assert rescorer(once).weights == pytest.approx(once.weights)
    assert asrlm.rescore(lattice, lstm).weights["lstm"] == 0.3
