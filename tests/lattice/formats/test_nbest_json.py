"""N-best lists in JSON."""

import json
from dataclasses import replace

import pytest

import asrlm
from asrlm.data.display_forms import DisplayForms
from asrlm.lattice.formats.nbest_json import parse_nbest_entry
from asrlm.lattice.formats.serialisation import build_nbest_entry
from tests.helpers import (
    LETTERS,
    make_ambiguous_log_probs,
    make_ngram,
    rank_word_sequences,
)


def test_nbest_entry_round_trips_through_json():
    unigram = make_ngram(["the cat sat on the mat", "a dog saw the cat cat"], 1)
    log_probs = make_ambiguous_log_probs("the cat sat on the cat", "the cat sat on the mat")
    lattice = asrlm.Decoder(LETTERS, unigram).lattice(log_probs)
    parsed = parse_nbest_entry(json.loads(json.dumps(build_nbest_entry(lattice, 5))))
    expected = [(path.text, pytest.approx(path.scores)) for path in lattice.nbest(5)]
    assert [(path.text, path.scores) for path in parsed.nbest(5)] == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "one JSON object"),
        ('{"id": "b"}', "expected"),
        ('{"id": "b", "hyps": [{"score": 1}]}', '"text"'),
        ('{"id": "b", "hyps": [{"text": "x", "score": 1}, {"text": "y"}]}', '"score" must be'),
        ('{"id": "b", "hyps": [{"text": "x", "score": NaN}]}', '"score" must be'),
        ('{"id": "a", "hyps": []}', "twice"),
    ],
)
def test_read_lattices_names_the_line_of_an_invalid_nbest_entry(tmp_path, line, message):
    (tmp_path / "n.jsonl").write_text(f'{{"id": "a", "hyps": []}}\n\n{line}\n')
    with pytest.raises(asrlm.InputError, match=rf"n\.jsonl, line 3: .*{message}"):
        list(asrlm.read_lattices(tmp_path / "n.jsonl"))


@pytest.mark.parametrize("forms", [DisplayForms(forms={"a t t": "AT&T"}), DisplayForms("")])
def test_nbest_entry_keeps_spoken_words_and_their_bonus(forms):
    arcs = [(index, index + 1, word, 0, 1, -1) for index, word in enumerate("attb")]
    lattice = asrlm.Lattice.from_arcs(arcs, {"acoustic": 1}, word_bonus=2)
    lattice = replace(lattice, display_forms=forms, before_rescoring=("a",), temperature=2.0)
    entry = json.loads(json.dumps(build_nbest_entry(lattice, 5)))
    parsed = parse_nbest_entry(entry)
    assert rank_word_sequences(parsed) == rank_word_sequences(lattice)
    assert parsed.get_path_words(parsed.find_best_arcs()) == tuple("attb")
    assert (parsed.before_rescoring, parsed.temperature) == (("a",), 2)
    entry["hyps"][0]["text"] = "edited"
    assert parse_nbest_entry(entry).best().text == "edited"


@pytest.mark.parametrize(
    ("totals", "fields", "expected_weights", "expected_totals"),
    [
        ([None, None], {}, {"am": 1, "lm": 1}, {"b": -4, "a": -6}),
        ([-1, -2], {}, {"graph": 1, "am": 0, "lm": 0}, {"a": -1, "b": -2}),
        ([None, None], {"weights": {"am": 2}}, {"am": 2, "lm": 0}, {"a": -2, "b": -6}),
    ],
)
def test_every_named_score_is_a_column(totals, fields, expected_weights, expected_totals):
    hypotheses = [
        {"text": "a", "score": totals[0], "scores": {"am": -1, "lm": -5}},
        {"text": "b", "score": totals[1], "scores": {"am": -3, "lm": -1}},
    ]
    lattice = parse_nbest_entry({"id": "u", "hyps": hypotheses, **fields})
    assert (lattice.weights, rank_word_sequences(lattice)) == (expected_weights, expected_totals)
    assert {path.text: path.scores["lm"] for path in lattice.nbest(2)} == {"a": -5, "b": -1}


@pytest.mark.parametrize(
    ("scores", "fields", "expected"),
    [
        ([-0.2, -0.3, -0.4], {}, 1 / 7),
        ([-1.4, -2.1, -2.8], {}, 1),
        ([0, -0.1, -0.2], {}, 1),
        ([1000, 999, 998], {}, 1),
        ([-0.2, -0.3, -0.4], {"temperature": 1}, 1),
    ],
)
def test_temperature_follows_length_normalised_scores(scores, fields, expected):
    hypotheses = [{"text": f"a b c d {score}", "score": score} for score in scores]
    lattice = parse_nbest_entry({"id": 1, "hyps": hypotheses, **fields})
    for candidate in (lattice, parse_nbest_entry(build_nbest_entry(lattice, 3))):
        assert candidate.temperature == pytest.approx(expected)
        assert [path.score for path in candidate.nbest(3)] == scores


def test_repeated_hypotheses_do_not_look_length_normalised():
    hypotheses = [{"text": "a cat", "score": -0.1}] * 5
    assert parse_nbest_entry({"id": 1, "hyps": hypotheses}).temperature == 1
