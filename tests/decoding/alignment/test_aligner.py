import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrlm import Decoder, InputError
from asrlm.data.sparse_matrix import FRAME_MARKER, RECORD_DTYPE, split_records, to_dense
from asrlm.decoding.alignment import viterbi
from asrlm.decoding.alignment.aligner import align_text
from asrlm.decoding.graph import DecodingGraph
from tests.decoding.helpers import WRITTEN_LABELS, make_text_log_probs, make_written_log_probs
from tests.helpers import LETTERS, SEEDS, make_random_log_probs


@given(
    SEEDS,
    st.sampled_from([["<pad>", "▁a", "▁ab", "b", "▁b"], ["<pad>", "a", "b"]]),
    st.sampled_from(["a", "ab", "abb"]),
)
def test_align_score_matches_exhaustive_search(seed, labels, word):
    has_subwords = "▁b" in labels
    text = f"{word} b" if has_subwords else word
    label_string = f"▁{word}▁b" if has_subwords else word
    log_probs = make_random_log_probs(np.random.default_rng(seed), 5, len(labels))

    def collapse_path(path):
        return "".join(labels[label] for label, _ in itertools.groupby(path) if label != 0)

    expected = max(
        log_probs[range(5), path].sum()
        for path in itertools.product(range(len(labels)), repeat=5)
        if collapse_path(path) == label_string
    )
    assert Decoder(labels).align(log_probs, text).score == pytest.approx(expected, abs=1e-4)


def test_align_keeps_written_form_of_each_word():
    log_probs = make_text_log_probs("well known cafe in nineteen ten ok")
    expected_words = ["Well-known", "“Café”", "—", "in", "1910,", "OK?"]
    words = Decoder(LETTERS).align(log_probs, " ".join(expected_words)).words
    assert [word.text for word in words] == expected_words
    starts = [word.start for word in words]
    assert starts == pytest.approx([0, 0.44, 0.58, 0.64, 0.76, 1.28], abs=0.041)


def test_sparse_frames_are_aligned_in_blocks_as_dense_ones_are(monkeypatch):
    best_labels = make_text_log_probs("the cat sat").argmax(axis=1)
    records = [item for label in best_labels for item in [(FRAME_MARKER, -9), (label, 0)]]
    frames = split_records(np.array(records, RECORD_DTYPE), len(LETTERS))
    decoder = Decoder(LETTERS)
    expected = decoder.align(to_dense(frames), "the cat 猫")

    monkeypatch.setattr(viterbi, "_BLOCK_CELLS", 3 * len(LETTERS))
    graph = DecodingGraph(decoder.labels.resolve_columns(len(LETTERS)), None, False, None)
    assert align_text(graph, frames, "the cat 猫", decoder.decode).words == expected.words


def test_align_gives_low_confidence_to_wrong_word():
    decoder = Decoder(LETTERS)
    log_probs = make_text_log_probs("the cat sat")
    correct = decoder.align(log_probs, "the cat sat")
    wrong = decoder.align(log_probs, "the dog sat")
    assert wrong.score < correct.score - 30
    assert [word.confidence > 0.5 for word in wrong.words] == [True, False, True]


def test_align_rejects_too_few_frames():
    with pytest.raises(InputError, match="needs at least 5 frames, got 4"):
        Decoder(LETTERS).align(make_text_log_probs("ab"), "tool")


def test_align_tolerates_added_and_skipped_passages_in_long_text(caplog):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefgh"), 4)) for _ in range(1500)]
    log_probs = make_text_log_probs(" ".join(["an unwritten opening", *words[:500], *words[900:]]))
    aligned = Decoder(LETTERS).align(log_probs, " ".join(words)).words
    spoken = aligned[:500] + aligned[900:]
    skipped = aligned[500:900]
    assert [word.end for word in spoken[1:]] == pytest.approx(np.arange(2, 1101) * 0.2 + 0.78)
    assert {(word.end - word.start, word.confidence) for word in skipped} == {(0, 0)}
    assert f"No speech was found for these words: {words[500]}" in caplog.text


def test_align_rejects_long_text_of_another_recording(monkeypatch):
    monkeypatch.setattr(viterbi, "MAX_TRELLIS_CELLS", 100_000)
    with pytest.raises(InputError, match="does not match the text"):
        Decoder(LETTERS).align(make_text_log_probs("the cat " * 100), "a dog " * 100)


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("1964", "nineteen sixty four"),
        ("205,", "two oh five"),
        ("$2.50", "two dollars and fifty cents"),
        ("3:30", "three thirty"),
        ("Dr.", "doctor"),
        ("&", "and"),
        ("$5 million", "five million dollars"),
    ],
)
def test_align_matches_written_word_to_its_spoken_form(written, spoken):
    log_probs = make_text_log_probs(f"in {spoken} by")
    expected = Decoder(LETTERS).align(log_probs, f"in {spoken} by")
    actual = Decoder(LETTERS).align(log_probs, f"in {written} by")
    assert actual.score == pytest.approx(expected.score)
    assert actual.words[1].start == expected.words[1].start
    assert actual.words[-2].end == expected.words[-2].end


def test_align_matches_written_and_spoken_text_to_digits():
    log_probs = make_written_log_probs(["▁in", "▁2", ".", "5", "%", ",", "▁a", "▁fee", "."])
    decoder = Decoder(WRITTEN_LABELS)
    written = decoder.align(log_probs, "in 2.5% a fee")
    spoken = decoder.align(log_probs, "in two point five percent a fee")
    assert written.score == spoken.score == pytest.approx(0, abs=0.01)
    assert (written.words[1].start, written.words[1].end) == (0.04, 0.18)
    assert [word.start for word in spoken.words[1:6]] == [0.04, 0.075, 0.11, 0.145, 0.24]
