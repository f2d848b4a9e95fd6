"""The LatticeScorer protocol, tested by registering a scorer that the package does not have."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import asrlm
from asrlm.rescoring import scorer_table
from asrlm.rescoring.scorer_table import ScorerTableRow


@dataclass(eq=False)
class WordPenaltyModel:
    """Scores one word -20 and every other word 0, and records the batches that it receives."""

    word: str
    batches: list = field(default_factory=list)


class WordPenaltyScorer:
    is_open_vocabulary = True
    is_incremental = False
    max_batch_arcs = None

    def __init__(self, model, context):
        self.name = "penalty"
        self._model = model

    def score_lattices(self, requests):
        self._model.batches.append(requests)
        scored_lattices = []
        for request in requests:
            tokenised = request.tokenised
            is_penalised = np.array([token.word == self._model.word for token in tokenised.tokens])
            arc_scores = np.where(is_penalised, -20.0, 0.0)[tokenised.token_ids]
            scored_lattices.append(tokenised.with_scores({self.name: arc_scores}))
        return scored_lattices


@pytest.fixture(autouse=True)
def register_scorer(monkeypatch):
    row = ScorerTableRow(lambda model: isinstance(model, WordPenaltyModel), WordPenaltyScorer)
    monkeypatch.setattr(scorer_table, "SCORER_TABLE", (*scorer_table.SCORER_TABLE, row))


def test_registered_scorer_adds_a_weighted_score(lattice):
    best = asrlm.rescore(lattice, WordPenaltyModel("cat"), weight=0.5).best()
    assert lattice.best().text == "the cat sat on the cat"
    assert best.text == "the cat sat on the mat"
    assert best.scores["penalty"] == -20


def test_scorers_run_in_table_order_and_take_weights_in_argument_order(lattice, lstm):
    model = WordPenaltyModel("cat")
    rescored = asrlm.rescore(lattice, [model, lstm], weight=[0.25, 0.5])
    assert (rescored.weights["penalty"], rescored.weights["lstm"]) == (0.25, 0.5)
    [[request]] = model.batches
    assert request.new_weights == {"penalty": 0.25}
    assert request.tokenised.lattice.weights["lstm"] == 0.75, "the LSTM is the penalty's proxy"


def test_ngram_scores_are_computed_before_a_non_incremental_scorer(lattice, ngram):
    model = WordPenaltyModel("cat")
    asrlm.rescore(lattice, model, ngram)
    [[request]] = model.batches
    best = request.tokenised.lattice.best()
    assert best.scores["ngram"] == pytest.approx(ngram.score(best.text))


def test_rescorer_numbers_duplicate_score_names(lattice):
    models = [WordPenaltyModel("cat"), WordPenaltyModel("dog")]
    best = asrlm.rescore(lattice, models, weight=1).best()
    assert (best.scores["penalty"], best.scores["penalty-2"]) == (-20, 0)


def test_rescore_all_respects_the_scorers_batch_limit(lattice, monkeypatch):
    monkeypatch.setattr(WordPenaltyScorer, "max_batch_arcs", 2 * len(lattice))
    model = WordPenaltyModel("cat")
    assert len(list(asrlm.Rescorer(model, weight=1).rescore_all([lattice] * 5))) == 5
    assert [len(batch) for batch in model.batches] == [2, 2, 1]


def test_rescorer_rejects_a_model_that_no_row_accepts():
    with pytest.raises(asrlm.InputError, match="an object of type int"):
        asrlm.Rescorer(7)
