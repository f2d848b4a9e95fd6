"""Merging the transcripts of channels into turns, and their output formats."""

import json
import re

import numpy as np
import pytest
import soundfile

from asrlm import Conversation
from asrlm.audio.reading import split_channels
from asrlm.data.utterance import SpanOrigin
from asrlm.output.writers import TRANSCRIPT_WRITERS
from tests.data.helpers import make_transcript

QUESTION_AND_ANSWER = Conversation.from_channels(
    [make_transcript(2, "Fine, thanks."), make_transcript("All well?")], ["A <b>"]
)


def merge_channels(*channels):
    transcripts = [make_transcript(*parts) for parts in channels]
    return Conversation.from_channels(transcripts, ["A", "B", "C"])


def parse_cue_times(subtitles):
    times = re.findall(r"00:(\d\d):(\d\d\.\d+)", subtitles)
    return np.array([60 * int(minutes) + float(seconds) for minutes, seconds in times]).reshape(
        -1, 2
    )


def test_back_channels_follow_the_turn_that_they_overlap():
    conversation = merge_channels(
        ["I rang on Monday. Nobody came. I rang again."], [0.5, "Mm-hmm.", 1.5, "Yes."]
    )
    assert conversation.text == "A: I rang on Monday. Nobody came. I rang again.\nB: Mm-hmm. Yes."


@pytest.mark.parametrize("answer_start", [0.7, 1.0])
def test_a_short_answer_stays_between_the_question_and_the_reaction(answer_start):
    conversation = merge_channels(["Is that right?", 1.8, "Good."], [answer_start, "Yes."])
    assert conversation.text == "A: Is that right?\nB: Yes.\nA: Good."


def test_overlapping_sentences_stay_whole():
    conversation = merge_channels(
        ["The link is on its way. Anything else?"], [1.0, "Great, thank you so much."]
    )
    assert conversation.text.splitlines() == [
        "A: The link is on its way.",
        "B: Great, thank you so much.",
        "A: Anything else?",
    ]


def test_unpunctuated_turns_change_at_pauses_and_a_silent_channel_has_none():
    conversation = merge_channels(["hello there", 3, "bye now"], [1.5, "hi to you"], [])
    assert conversation.text == "A: hello there\nB: hi to you\nA: bye now"


@pytest.mark.parametrize("seed", range(10))
def test_random_overlaps_keep_every_word_in_order_and_cues_do_not_overlap(seed):
    rng = np.random.default_rng(seed)
    channels = [[], [], []]
    for parts in channels:
        start = 0.0
        for index, length in enumerate(rng.choice([1, 2, 9], 15)):
            start += rng.exponential(2.0)
            parts += [start, " ".join([f"w{index}"] * length) + "."]
            start += 0.3 * length + 0.01
    conversation = merge_channels(*channels)
    starts = [turn.start for turn in conversation.turns]
    assert starts == sorted(starts)
    for channel, parts in enumerate(channels, 1):
        texts = [turn.text for turn in conversation.turns if turn.channel == channel]
        assert " ".join(texts) == make_transcript(*parts).text
    assert (np.diff(parse_cue_times(conversation.vtt()).ravel()) > 0).all()


def test_interrupting_cues_wait_and_keep_their_reading_time():
    conversation = merge_channels(
        ["Is there anything else I can help you with?"],
        [0.3, "Great. Thank you so very much indeed.", 2.6, "No, that is all for today, I think."],
    )
    durations = np.diff(parse_cue_times(conversation.vtt())).ravel()
    assert durations.min() > 1.7


@pytest.mark.parametrize(
    ("output_format", "expected"),
    [
        ("text", "Channel 2: All well?\nA <b>: Fine, thanks.\n"),
        ("kaldi", "x-2-0000000-0000060 All well?\nx-1-0000200-0000260 Fine, thanks.\n"),
        ("trn", "All well? (x-2-0000000-0000060)\nFine, thanks. (x-1-0000200-0000260)\n"),
        ("csv", 'x-1-0000200-0000260,"Fine, thanks."\n'),
        ("ctm", "x 1 2.30 0.30 thanks 1.000\nx 2 0.00 0.30 All 1.000\n"),
        ("srt", "00:00:02,000 --> 00:00:03,100\nA <\u2060b>: Fine, thanks.\n"),
        ("vtt", "00:00:02.000 --> 00:00:03.100\n<v A &lt;b&gt;>Fine, thanks.\n"),
    ],
)
def test_each_format_labels_the_channel(output_format, expected):
    writer = TRANSCRIPT_WRITERS[output_format]
    assert expected in writer.format_conversation("x", QUESTION_AND_ANSWER, SpanOrigin("x"))


@pytest.mark.parametrize(
    ("output_format", "expected"),
    [
        ("ctm", "call 1 62.00 0.30 Fine 1.000\n"),
        ("srt", "00:01:02,000 --> 00:01:03,100\n"),
        ("json", '"recording_id": "call", "offset": 60'),
    ],
)
def test_turns_of_a_span_are_positioned_in_the_recording(output_format, expected):
    writer, origin = TRANSCRIPT_WRITERS[output_format], SpanOrigin("call", offset=60)
    assert expected in writer.format_conversation("x", QUESTION_AND_ANSWER, origin)


def test_json_has_the_words_inside_the_turns():
    writer = TRANSCRIPT_WRITERS["json"]
    entry = json.loads(writer.format_conversation("x", QUESTION_AND_ANSWER, SpanOrigin("x")))
    assert entry["text"] == "All well? Fine, thanks."
    turn = entry["turns"][1]
    assert [word["text"] for word in turn.pop("words")] == ["Fine,", "thanks."]
    assert turn == {
        "channel": 1,
        "speaker": "A <b>",
        "start": 2,
        "end": 2.6,
        "text": "Fine, thanks.",
    }


def test_split_channels_takes_a_file_or_samples_in_either_layout(tmp_path):
    samples = np.tile([0.25, -0.5], (100, 1))
    soundfile.write(tmp_path / "x.wav", samples, 8000)
    for audio in (tmp_path / "x.wav", samples, samples.T):
        blocks = [next(channel) for channel in split_channels(audio, 8000)]
        assert [block.mean() for block, _ in blocks] == [0.25, -0.5]
    assert len(split_channels(samples[:, 0], 8000)) == 1
