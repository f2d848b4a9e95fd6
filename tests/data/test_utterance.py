"""Unique utterance ids, and the positions of spans in their recordings."""

import pytest

from asrlm.data.utterance import SpanOrigin, Utterance, assign_unique_ids
from asrlm.utils.files import derive_utterance_id


@pytest.mark.parametrize(
    "expected",
    [
        {"a/запись.wav": "a/запись.wav", "b c/запись.wav": "b_c/запись.wav", "d.wav": "d"},
        {"я я.wav": "я%20я.wav", "я_я.wav": "я_я.wav"},
        {"x.wav": "x.wav", "x.mp3": "x.mp3", "x.wav.wav": "x.wav.wav"},
    ],
)
def test_assign_unique_ids_separates_files_by_path(expected):
    utterances = assign_unique_ids(Utterance(derive_utterance_id(path), path) for path in expected)
    assert {utterance.path: utterance.id for utterance in utterances} == expected
    assert all(utterance.origin is None for utterance in utterances)


@pytest.mark.parametrize(
    ("utterances", "expected"),
    [
        ([Utterance("u", "x.wav", 0, 5)], [None]),
        ([Utterance("x", "x.wav", 2, 5)], [SpanOrigin("x", 1, 2)]),
        (
            [Utterance("u", "x.wav", 0, 2), Utterance("v", "x.wav", 2, 5, channel=2)],
            [SpanOrigin("x", 1, 0), SpanOrigin("x", 2, 2)],
        ),
        (
            [Utterance("u", "a/x.wav", 1), Utterance("v", "b/x.wav", 2)],
            [SpanOrigin("a/x.wav", 1, 1), SpanOrigin("b/x.wav", 1, 2)],
        ),
        ([Utterance("u", "x.wav", 0, 2, recording_id="call")], [SpanOrigin("call")]),
    ],
)
def test_origin_names_the_recording_of_a_span(utterances, expected):
    utterances = assign_unique_ids(assign_unique_ids(utterances))
    assert [utterance.origin for utterance in utterances] == expected
