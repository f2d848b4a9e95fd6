import gc
import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import asrlm
from asrlm import Decoder, InputError
from tests.decoding.helpers import make_text_log_probs
from tests.helpers import (
    LETTERS,
    SENTENCES,
    make_ambiguous_log_probs,
    make_ctc_alignment,
    make_log_probs,
)

THE_CAT = make_text_log_probs("the cat")


def make_word_pair_log_probs(first_word, second_word):
    """Return emissions for two words whose separator has a probability of only 0.9."""
    separator = {"|": 0.9, "<pad>": 0.1}
    rows = [*make_ctc_alignment(first_word), separator, *make_ctc_alignment(second_word)]
    return make_log_probs(rows)


def test_decode_resolves_ambiguous_word_with_lm(ngram):
    log_probs = make_ambiguous_log_probs("the cot sat", "the cat sat")
    assert Decoder(LETTERS).decode(log_probs).text == "the cot sat"
    assert Decoder(LETTERS, ngram).decode(log_probs).text == "the cat sat"


@pytest.mark.parametrize("lm_weight", [0.2, 0.6, 1.0])
def test_decode_does_not_concatenate_oov_words(ngram, lm_weight):
    log_probs = make_word_pair_log_probs("zorp", "quux")
    for lm in (ngram, asrlm.load_lm("default")):
        assert Decoder(LETTERS, lm, lm_weight=lm_weight).decode(log_probs).text == "zorp quux"


@pytest.mark.parametrize("syllable_count", [2, 3])
def test_decode_rarely_concatenates_random_oov_words(syllable_count):
    rng = np.random.default_rng(0)
    decoder = Decoder(LETTERS, "default", lm_weight=0.6)
    letter_sets = [list("bdfgklmnprstvz"), list("aeiou")] * syllable_count
    words = ["".join(map(rng.choice, letter_sets)) for _ in range(400)]
    oov_words = [word for word in words if word not in decoder.lm]
    texts = [
        decoder.decode(make_word_pair_log_probs(first_word, second_word)).text
        for first_word, second_word in zip(oov_words[:100], oov_words[100:200], strict=True)
    ]
    assert sum(" " in text for text in texts) >= 98


def test_decode_treats_extra_column_as_blank():
    labels = ["<pad>", "▁hi", *(f"x{index}" for index in range(510))]
    log_probs = make_log_probs(["▁hi", "extra", "▁hi", "extra"], [*labels, "extra"])
    assert Decoder(labels).decode(log_probs).text == "hi hi"
    with pytest.raises(InputError, match="515 columns but there are 512 labels"):
        Decoder(labels).decode(np.zeros((3, 515)))


def test_explicit_blank_overrides_named_blank():
    labels = ["<pad>", "a", "b", " "]
    log_probs = make_log_probs(["a", "b", "a", "b"], labels)
    assert Decoder(labels).decode(log_probs).text == "abab"
    assert Decoder(labels, blank=2).decode(log_probs).text == "aa"
    assert Decoder(labels[1:], blank=0).decode(log_probs).text == "abab"


def test_decode_returns_empty_transcript_for_no_frames_or_only_blanks(ngram):
    for log_probs in (THE_CAT[:0], make_log_probs(["<pad>"] * 9)):
        transcript = Decoder(LETTERS, ngram).decode(log_probs)
        assert (transcript.text, transcript.words) == ("", ())


def test_decode_gives_times_and_posteriors_without_lm():
    transcript = Decoder(LETTERS).decode(make_ambiguous_log_probs("a cat", "a cot", 0.6))
    words = transcript.words
    assert [word.text for word in words] == ["a", "cat"]
    assert [word.posterior for word in words] == pytest.approx([1, 0.6], abs=1e-3)
    assert [word.confidence for word in words] == [word.posterior for word in words]
    assert (words[1].start, words[1].end) == pytest.approx((0.08, 0.18))
    assert pickle.loads(pickle.dumps(transcript)).words == words


def test_lattice_calibrates_confidences_for_preset_model():
    decoder = Decoder(asrlm.Labels(tuple(LETTERS), model="small"))
    best, second_best = decoder.lattice(make_ambiguous_log_probs("a cat", "a cot", 0.6)).nbest(2)
    article, cat = best.words
    _, cot = second_best.words
    assert (cat.posterior, cot.posterior) == pytest.approx((0.6, 0.4), abs=1e-3)
    assert 0 < cot.confidence < cat.confidence < 0.6
    assert 0.85 < article.confidence < 0.999


def test_lattice_paths_are_distinct_sorted_and_sum_their_weighted_scores(ngram):
    log_probs = make_ambiguous_log_probs("the cot sit on", "the cat sat in")
    lattice = Decoder(LETTERS, ngram, word_bonus=0.3).lattice(log_probs)
    paths = lattice.nbest(50)
    assert len({path.text for path in paths}) == len(paths) == 8
    totals = [path.score for path in paths]
    assert totals == sorted(totals, reverse=True)
    for path in paths:
        weighted_sum = sum(lattice.weights[name] * score for name, score in path.scores.items())
        assert path.score == pytest.approx(weighted_sum + 0.3 * len(path.words))


def test_lattice_is_identical_for_arpa_and_binary_lm(tmp_path, ngram):
    log_probs = make_ambiguous_log_probs("a cot sit", "a cat sat")

    def decode_with_saved_lm(file_name):
        ngram.save(tmp_path / file_name)
        paths = Decoder(LETTERS, tmp_path / file_name).lattice(log_probs).nbest(9)
        return [(path.words, path.scores) for path in paths]

    assert decode_with_saved_lm("lm.arpa") == decode_with_saved_lm("lm.ngram")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (LETTERS, " "),
        (LETTERS[1:], " "),
        (["<pad>", "k", "ae", "t"], " "),
        (["<blank>", *"你好世界"], ""),
    ],
)
def test_word_separator_is_empty_only_for_unspaced_script(labels, expected):
    assert Decoder(labels).word_separator == expected


def test_decode_batch_with_padding_matches_decode(ngram):
    decoder = Decoder(LETTERS, ngram)
    short = THE_CAT[:5]
    long = make_text_log_probs("the dog sat on the log at")
    batch = np.full((2, 50, len(LETTERS)), np.nan)
    batch[0, :5] = short
    batch[1] = long
    expected = [decoder.decode(short).words, decoder.decode(long).words]
    for padded, lengths in [(batch, [5, 50]), (torch.tensor(batch), torch.tensor([5, 50]))]:
        actual = [transcript.words for transcript in decoder.decode_batch(padded, lengths)]
        assert actual == expected


@pytest.mark.parametrize("padding_value", [0, -100])
def test_decode_batch_without_lengths_ignores_padding_frames(ngram, padding_value):
    decoder = Decoder(LETTERS, ngram)
    batch = np.full((2, 50, len(LETTERS)), padding_value, np.float32)
    batch[0, : len(THE_CAT)] = THE_CAT
    expected = [decoder.decode(THE_CAT).words, ()]
    assert [tuple(result.words) for result in decoder.decode_batch(batch)] == expected


@pytest.mark.parametrize(
    ("lengths", "message"),
    [([5, 51], r"lengths\[1\]` must be in \[0, 50\], got 51"), ([5], "lengths.* 2 utterances")],
)
def test_decode_batch_rejects_invalid_lengths(lengths, message):
    with pytest.raises(InputError, match=message):
        Decoder(LETTERS).decode_batch(np.zeros((2, 50, len(LETTERS))), lengths)


def test_threads_can_share_decoder(ngram):
    decoder = Decoder(LETTERS, ngram)
    expected = SENTENCES * 20
    batch = [make_text_log_probs(text) for text in expected]
    with ThreadPoolExecutor(8) as pool:
        assert [transcript.text for transcript in pool.map(decoder.decode, batch)] == expected
    assert [transcript.text for transcript in decoder.decode_batch(batch, threads=3)] == expected

    invalid = THE_CAT.copy()
    invalid[4, 3] = np.nan
    with pytest.raises(InputError, match="NaN"):
        decoder.decode_batch([*batch, invalid, *batch], threads=3)
    assert decoder.decode(THE_CAT).text == "the cat"


def test_decoder_is_pickled_to_spawned_processes(ngram):
    decoder = Decoder(LETTERS, ngram, hotwords="Cat")
    batch = [THE_CAT, make_ambiguous_log_probs("a cot", "a dog")]
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        actual = [transcript.words for transcript in pool.map(decoder.decode, batch, chunksize=1)]
    assert actual == [transcript.words for transcript in decoder.decode_batch(batch)]


def test_decode_does_not_leak_memory(ngram):
    decoder = Decoder(LETTERS, ngram)

    def measure_memory_after(call_count):
        for index in range(call_count):
            decoder.decode(THE_CAT, hotwords={"cat": index / 1000} if index % 10 == 0 else None)
        gc.collect()
        current_bytes, _ = tracemalloc.get_traced_memory()
        return current_bytes

    tracemalloc.start()
    initial_bytes = measure_memory_after(200)
    final_bytes = measure_memory_after(2000)
    tracemalloc.stop()
    assert final_bytes < initial_bytes + 100_000


def test_describe_reports_detected_configuration(ngram):
    labels = [name.upper() if len(name) == 1 else name for name in LETTERS]
    description = Decoder(labels, ngram, hotwords="cat").describe(make_text_log_probs("a"))
    fragments = ("blank: 0 ('<pad>')", "separator: '|'", "capitals", "spell 100%", "hotwords: 1")
    for fragment in fragments:
        assert fragment in description
