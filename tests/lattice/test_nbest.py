"""The N-best search at its limits. test_lattice.py compares its results with enumeration."""

import pytest

import asrlm
from tests.lattice.helpers import make_long_lattice


def test_nbest_terminates_with_exponentially_many_tied_paths():
    arcs = [(node, node + 1, word, node, node + 1, 0.0) for node in range(200) for word in "ab"]
    lattice = asrlm.Lattice.from_arcs(arcs, {"graph": 1})
    assert len({path.text for path in lattice.nbest(20)}) == 20


def test_nbest_rejects_search_over_step_limit(monkeypatch):
    monkeypatch.setattr("asrlm.lattice.nbest.MAX_STEPS", 256)
    with pytest.raises(asrlm.InputError, match="ask for fewer"):
        make_long_lattice(20).nbest(100)
