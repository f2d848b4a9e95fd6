import pytest

from asrlm.acoustic.compact.clips import split_validation_set
from asrlm.data.utterance import Utterance


@pytest.mark.parametrize(
    ("speaker_count", "expected_size", "is_split_by_speaker"),
    [(50, 16, True), (5, 40, True), (2, 16, False), (None, 16, False)],
)
def test_split_validation_set_holds_out_whole_speakers_if_possible(
    speaker_count, expected_size, is_split_by_speaker
):
    utterances = [
        Utterance(f"u{index}", "", speaker=f"s{index % speaker_count}" if speaker_count else None)
        for index in range(200)
    ]
    training_set, validation_set = split_validation_set(utterances)
    assert (len(validation_set), len(training_set)) == (expected_size, 200 - expected_size)
    training_speakers = {utterance.speaker for utterance in training_set}
    validation_speakers = {utterance.speaker for utterance in validation_set}
    assert validation_speakers.isdisjoint(training_speakers) == is_split_by_speaker
    assert split_validation_set(utterances[::-1])[1] == validation_set[::-1]
    assert not split_validation_set(utterances[:50])[1]
