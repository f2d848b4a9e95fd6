"""Conversion of an N-best list, as one parsed line of a JSON Lines file, to a Lattice.

The lattice is a prefix tree of the hypotheses. Each hypothesis's scores are on an epsilon arc from
its last word to the end node.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import mul
from statistics import fmean

import msgspec

from asrlm.data.display_forms import DisplayForms
from asrlm.lattice.formats.native import DisplayFormsSchema, build_display_forms, convert_to_schema
from asrlm.lattice.lattice import MAX_MAGNITUDE, ArcTuple, Lattice
from asrlm.text.scripts import UNSPACED_CHARACTER
from asrlm.utils.errors import InputError

_RANK_PENALTY = 0.3  # The cost of each step down a list that has no scores.
# The probabilities of distinct texts sum to at most 1. Above this sum, scores are means per token.
_MAX_PROBABILITY_SUM = 1.5
_TOKENS_PER_WORD = 1.4  # Whisper's average in English, with punctuation and the end token.
_RENAMED_GRAPH_SCORE = "unweighted_graph"  # A named score `graph`, where the totals take that name.
_EXPECTED_SHAPE = 'expected {"id": ..., "hyps": [{"text": ...}, ...]}'


class _HypothesisSchema(msgspec.Struct):
    """The keys of one hypothesis.

    Another toolkit can store other data under a score's key, so only used scores are checked.
    """

    text: str
    score: object = None  # The total score. All scores are natural logs; higher is better.
    acoustic: object = None
    lm: object = None
    scores: object = None  # The unweighted scores by name.
    spoken_words: list[str] | None = None  # The lattice's words, if `text` displays them otherwise.


class _NbestSchema(msgspec.Struct):
    """The keys of one N-best list. Those without a comment are the fields of Lattice."""

    id: str | int
    hyps: list[_HypothesisSchema]  # Best first.
    ref: str | None = None  # The reference transcript.
    model: str | None = None
    ngram: str | None = None
    weights: object = None
    word_bonus: object = 0.0
    temperature: object = None
    imported: object = False
    counts_spoken_words: bool = False
    before_rescoring: tuple[str, ...] | None = None
    printing: DisplayFormsSchema | None = None  # The stored name of `display_forms`.


def parse_nbest_entry(entry: Mapping[str, object]) -> Lattice:
    """Return the lattice of `{"id": ..., "hyps": [{"text": ..., "score": ...}, ...]}`.

    The scores are optional. An empty list is read as one empty hypothesis.
    """
    nbest = convert_to_schema(entry, _NbestSchema, _EXPECTED_SHAPE)
    hypotheses = nbest.hyps or [_HypothesisSchema(text="")]
    weights, score_rows = _extract_scores(nbest.weights, hypotheses)
    display_forms = build_display_forms(nbest.printing)
    word_lists = [_extract_words(hypothesis, display_forms) for hypothesis in hypotheses]

    children: dict[tuple[int, str], int] = {}  # (node, word) to the next node.
    arcs: list[ArcTuple] = []
    zero_scores = [0.0] * len(weights)
    end_node = sum(map(len, word_lists)) + 1  # Above all other nodes.
    for words, scores in zip(word_lists, score_rows, strict=True):
        node = 0
        for word in words:
            if (node, word) not in children:
                child = len(children) + 1
                children[node, word] = child
                arcs.append((node, child, word, 0.0, 0.0, *zero_scores))
            node = children[node, word]
        arcs.append((node, end_node, "", 0.0, 0.0, *scores))

    lattice = Lattice.from_arcs(arcs, weights, word_bonus=_to_float(nbest.word_bonus, "word_bonus"))
    temperature = 1.0
    if nbest.temperature is not None:
        temperature = _to_float(nbest.temperature, "temperature")
    elif nbest.weights is None:
        totals = [sum(map(mul, weights.values(), scores)) for scores in score_rows]
        temperature = _estimate_temperature(word_lists, totals)
    return replace(
        lattice.reweighted(temperature=temperature),
        id=str(nbest.id),
        ngram=nbest.ngram,
        model=nbest.model,
        reference=nbest.ref,
        imported=nbest.imported is True,
        counts_spoken_words=nbest.counts_spoken_words,
        before_rescoring=nbest.before_rescoring,
        display_forms=display_forms,
    )


def _estimate_temperature(word_lists: Sequence[list[str]], totals: Sequence[float]) -> float:
    """Return 1 / (tokens in a hypothesis) if the totals are length-normalised, and otherwise 1.

    Such totals, like transformers' `sequences_scores`, differ by far less than log-probabilities.
    Posteriors and default LM weights follow the temperature, so it restores their scale.
    """
    if max(totals) >= 0:  # They are relative to the best, or include a bonus.
        return 1.0
    totals_by_text = dict(zip(map(tuple, word_lists), totals, strict=True))
    if sum(map(math.exp, totals_by_text.values())) <= _MAX_PROBABILITY_SUM:
        return 1.0
    word_counts = [sum(map(_count_word_units, words)) for words in word_lists]
    return 1 / max(_TOKENS_PER_WORD * fmean(word_counts), 1.0)


def _count_word_units(word: str) -> int:
    """Return the number of characters of an unspaced script in word, and at least 1."""
    return max(len(re.findall(UNSPACED_CHARACTER, word)), 1)


def _extract_words(hypothesis: _HypothesisSchema, display_forms: DisplayForms) -> list[str]:
    """Return the hypothesis's spoken words, unless its text has been edited since."""
    words = hypothesis.spoken_words
    if words and all(words) and display_forms.format_text(words) == hypothesis.text:
        return words
    return hypothesis.text.split()


def _extract_scores(
    stored_weights: object, hypotheses: list[_HypothesisSchema]
) -> tuple[dict[str, float], list[list[float]]]:
    """Return the weight of each score column, and each hypothesis's scores in that order.

    Every named score is a column. With weights, a score that has none gets 0. Without them, each
    gets 1, unless the hypotheses also have totals, which then decide the ranking alone.
    """
    named_scores = [hyp.scores if isinstance(hyp.scores, dict) else {} for hyp in hypotheses]
    names = dict.fromkeys(
        name
        for scores in named_scores
        for name, value in scores.items()
        if _parse_number(value) is not None
    )
    has_weights = isinstance(stored_weights, dict) and any(named_scores)
    if isinstance(stored_weights, dict) and has_weights:
        weights = {name: _to_float(weight, name) for name, weight in stored_weights.items()}
        weights |= {name: 0.0 for name in names if name not in weights}
    else:
        weights = dict.fromkeys(names, 1.0)
    columns = {
        name: [_to_float(scores.get(name), name) for scores in named_scores] for name in weights
    }

    if not has_weights and (total_columns := _split_totals(hypotheses, columns.get("acoustic"))):
        if "graph" in columns:
            columns[_RENAMED_GRAPH_SCORE] = columns.pop("graph")
        weights = dict.fromkeys(total_columns, 1.0)
        weights |= {name: 0.0 for name in columns if name not in weights}
        columns |= total_columns
    if not weights:
        return {"graph": 1.0}, [[-_RANK_PENALTY * rank] for rank in range(len(hypotheses))]
    return weights, [list(row) for row in zip(*map(columns.__getitem__, weights), strict=True)]


def _split_totals(
    hypotheses: list[_HypothesisSchema], acoustic_scores: list[float] | None
) -> dict[str, list[float]]:
    """Return the columns that sum to the hypotheses' totals, or {} if they have no totals.

    A total is "score", or else "acoustic" plus "lm". Its non-acoustic part becomes `graph`.
    """
    present_keys = [
        key
        for key in ("score", "acoustic", "lm")
        if any(getattr(hyp, key) is not None for hyp in hypotheses)
    ]
    if not present_keys:
        return {}
    summed_keys = ["score"] if "score" in present_keys else present_keys
    totals = [sum(_to_float(getattr(hyp, key), key) for key in summed_keys) for hyp in hypotheses]
    if "acoustic" in present_keys:
        acoustic_scores = [_to_float(hyp.acoustic, "acoustic") for hyp in hypotheses]
    if acoustic_scores is None:
        return {"graph": totals}
    graph_scores = [total - score for total, score in zip(totals, acoustic_scores, strict=True)]
    return {"acoustic": acoustic_scores, "graph": graph_scores}


def _to_float(value: object, key: str) -> float:
    """Return the value of the JSON key `key`, or raise InputError if it is not a finite number."""
    number = _parse_number(value)
    if number is None or not abs(number) <= MAX_MAGNITUDE:
        raise InputError(
            f"{json.dumps(key)} must be a finite number throughout a list, got {value!r:.40}"
        )
    return number


def _parse_number(value: object) -> float | None:
    """Return a JSON number, or a string that holds one, as a float. Any other value gives None."""
    try:
        return float(value) if isinstance(value, int | float | str) else None
    except (ValueError, OverflowError):
        return None
