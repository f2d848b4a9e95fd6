"""Conversion of other toolkits' JSON N-best lists to asrlm's entries, which nbest_json.py parses.

mlm-scoring  {"ID": {"hyp_1": {"text": ..., "score": ...}, "hyp_2": ..., "ref": ...}, ...}
HyPoradise   [{"input": [TEXT, ...], "score": [SCORE, ...], "output": REFERENCE}, ...]
ESPnet 1     {"utts": {"ID": {"output": [{"rec_text": ..., "score": ..., "text": REFERENCE}]}}}

Any layout of an entry can be in any container: JSON Lines, an array, or an object keyed by id. A
hypothesis can be a bare string.
"""

import re
from collections.abc import Mapping

from asrlm.utils.errors import InputError
from asrlm.utils.files import JsonValue

_Entry = dict[str, JsonValue]

_ID_KEYS = ("id", "utt_id", "utterance_id")
_HYPOTHESES_KEYS = ("hyps", "hypotheses", "nbest", "input", "hypothesis")
_SCORES_KEYS = ("score", "scores", "am_score")  # Of a list that is parallel to the hypotheses.
_REFERENCE_KEYS = ("ref", "reference", "output", "transcription")
_RANKED_KEY = re.compile(r"hyp_?(\d{1,9})", re.A)


def split_collection(document: JsonValue) -> list[tuple[str, JsonValue]]:
    """Return the id, or "", and the entry of each utterance in an array or a keyed object.

    The result is empty if `document` is neither, and so is one utterance's entry.
    """
    if isinstance(document, list):
        return [("", entry) for entry in document]
    if not isinstance(document, dict):
        return []
    if isinstance(document.get("utts"), dict):
        return list(document["utts"].items())
    is_entry = any(key in _HYPOTHESES_KEYS or _RANKED_KEY.fullmatch(key) for key in document)
    if is_entry or not all(isinstance(value, dict | list) for value in document.values()):
        return []
    return [
        (key, {"hyps": value} if isinstance(value, list) else value)
        for key, value in document.items()
    ]


def convert_nbest_entry(entry: _Entry, default_id: str) -> _Entry:
    """Return one utterance's entry with asrlm's keys "id", "ref" and "hyps", unvalidated."""
    reference = _get_first_value(entry, _REFERENCE_KEYS)
    hypotheses = _get_first_value(entry, _HYPOTHESES_KEYS)
    if _is_espnet_output(reference):
        hypotheses = list(map(_convert_espnet_hypothesis, reference))
        reference = reference[0].get("text")
    elif hypotheses is None:
        ranks = {key: int(match[1]) for key in entry if (match := _RANKED_KEY.fullmatch(key))}
        hypotheses = [entry[key] for key in sorted(ranks, key=ranks.__getitem__)] or None
    if isinstance(reference, dict):  # mlm-scoring can score the reference as it does a hypothesis.
        reference = reference.get("text")

    utterance_id = _get_first_value(entry, _ID_KEYS)
    converted = entry | {
        "id": default_id if utterance_id is None else utterance_id,
        "ref": reference,
    }
    if isinstance(hypotheses, list):
        converted["hyps"] = _attach_scores(hypotheses, _get_first_value(entry, _SCORES_KEYS))
    return converted


def _get_first_value(entry: Mapping[str, JsonValue], keys: tuple[str, ...]) -> JsonValue:
    """Return the value of the first of `keys` that `entry` has, or None."""
    return next((entry[key] for key in keys if key in entry), None)


def _is_espnet_output(value: JsonValue) -> bool:
    """Return whether `value` is a list of ESPnet 1's hypotheses."""
    if not (isinstance(value, list) and value):
        return False
    return all(isinstance(item, dict) and isinstance(item.get("rec_text"), str) for item in value)


def _convert_espnet_hypothesis(hypothesis: _Entry) -> _Entry:
    """Return the hypothesis with its text, whose tokens ESPnet joins without decoding them."""
    text = hypothesis["rec_text"].removesuffix("<eos>").replace("▁", " ")
    return {"text": text, "score": hypothesis.get("score")}


def _attach_scores(hypotheses: list[JsonValue], scores: JsonValue) -> list[JsonValue]:
    """Return the hypotheses with each bare text as an object, with its score if there is a list."""
    if not (isinstance(scores, list) and all(isinstance(text, str) for text in hypotheses)):
        return [{"text": item} if isinstance(item, str) else item for item in hypotheses]
    if len(scores) != len(hypotheses):
        raise InputError(f"there are {len(scores)} scores for {len(hypotheses)} hypotheses")
    return [{"text": text, "score": score} for text, score in zip(hypotheses, scores, strict=True)]
