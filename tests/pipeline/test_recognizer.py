"""Recognizer with real acoustic networks: the small preset and a random Parakeet."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers
from tokenizers import Tokenizer, models

import asrlm
from asrlm.audio.reading import read_audio
from asrlm.evaluation.transcripts import read_transcripts
from tests import beeps
from tests.helpers import ROOT, SAMPLE, SAMPLE_TEXT, require_shared_data

RATE = 16000

synthesise_sound = runpy.run_path(str(ROOT / "recipes" / "speed" / "sounds.py"))["synthesise_sound"]


@pytest.fixture(scope="module")
def recognizer():
    return asrlm.Recognizer("small")


def test_transcribe_returns_text_scores_and_word_times():
    transcript = asrlm.transcribe(SAMPLE, model="small")
    assert transcript.text == SAMPLE_TEXT
    assert set(transcript.scores) == {"acoustic", "ngram", "spelling", "internal_lm", "lstm"}
    words = transcript.words
    assert 0 <= words[0].start < words[-1].end <= soundfile.info(SAMPLE).duration


def test_transcribe_reads_a_context_file_again_after_it_changes(beep_network):
    samples = beeps.synthesise_beeps("a zyxwv")
    for name in ("Zyxwv", "ZYXwv"):
        Path("agenda.txt").write_text(f"We will meet {name} on Monday.\n")
        transcript = asrlm.transcribe(samples, beeps.RATE, model="model", context="agenda.txt")
        assert transcript.text == f"a {name}"


def test_transcribe_accepts_stereo_int16_samples_and_requires_rate(recognizer):
    samples, rate = soundfile.read(SAMPLE, dtype="int16")
    channels_last = np.column_stack([samples, samples])
    channels_first = torch.tensor(np.stack([samples, samples]))
    for stereo_samples in (channels_last, channels_first):
        assert recognizer.transcribe(stereo_samples, rate).text == SAMPLE_TEXT
    with pytest.raises(asrlm.InputError, match="sample rate"):
        recognizer.transcribe(samples)


@pytest.mark.parametrize(
    ("sample_count", "amplitude"), [(32000, 0), (32000, 2e-5), (32000, 1e-3), (50, 0.1), (0, 0)]
)
def test_transcribe_returns_no_text_for_silence(recognizer, sample_count, amplitude):
    noise = np.random.default_rng(0).normal(size=sample_count) * amplitude
    assert recognizer.transcribe(noise, RATE).text == ""


def test_transcribe_suppresses_hallucinations_but_keeps_quiet_speech():
    recognizer = asrlm.Recognizer("small", rescore=None)
    sounds = [synthesise_sound(kind, 1.5, seed=1) for kind in ("hum", "busy tone", "siren", "band")]
    assert [transcript.text for transcript in recognizer.transcribe_all(sounds, RATE)] == [""] * 4
    speech, _ = read_audio(SAMPLE)
    music_then_speech = np.concatenate([synthesise_sound("band", 2), np.zeros(RATE), speech])
    assert recognizer.transcribe(music_then_speech / 10**5, RATE).text == SAMPLE_TEXT


def test_transcribe_gives_no_text_for_keypad_tones_between_speech(recognizer):
    speech, _ = read_audio(SAMPLE)
    samples = np.concatenate([speech, synthesise_sound("keypad", 2, level=0.2), speech])
    assert recognizer.transcribe(samples, RATE).text == f"{SAMPLE_TEXT} {SAMPLE_TEXT}"


def test_transcribe_keeps_short_speech_in_hum(recognizer):
    speech, _ = read_audio(SAMPLE)
    second_word = recognizer.transcribe(speech, RATE).words[1]
    words = speech[: round((second_word.end + 0.05) * RATE)]
    hum = synthesise_sound("hum", len(words) / RATE, level=words.std() / 3)
    assert recognizer.transcribe(words + hum, RATE).text


def test_word_times_do_not_drift_across_chunks(recognizer):
    repeat_count = 8
    period_seconds = 4.5
    samples, rate = soundfile.read(SAMPLE)
    period = np.resize(np.pad(samples, (0, rate)), round(period_seconds * rate))
    words = recognizer.transcribe(np.tile(period, repeat_count), rate).words
    assert [word.text for word in words] == SAMPLE_TEXT.split() * repeat_count
    last_word = recognizer.transcribe(SAMPLE).words[-1]
    expected = (repeat_count - 1) * period_seconds + last_word.start
    assert words[-1].start == pytest.approx(expected, abs=0.05)


def test_word_times_match_forced_alignment(run, recognizer):
    result = run("align", SAMPLE, SAMPLE_TEXT, "--model", "small", "--format", "json")
    expected = [word["start"] for word in json.loads(result.out)["words"]]
    actual = [word.start for word in recognizer.transcribe(SAMPLE).words]
    assert actual == pytest.approx(expected, abs=0.03)


def test_wer_on_librispeech_subset_is_within_limit(recognizer):
    directory = require_shared_data("audio/dev-other")
    paths = sorted(directory.rglob("*.flac"))[::18]
    references = read_transcripts(directory)
    hypotheses = [recognizer.transcribe(path).text for path in paths]
    assert asrlm.wer([references[path.stem] for path in paths], hypotheses).wer < 0.15


def test_emit_matches_transformers_for_parakeet_directory(tmp_path):
    torch.manual_seed(0)
    encoder_config = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    config = transformers.ParakeetCTCConfig(
        vocab_size=4, pad_token_id=3, encoder_config=encoder_config
    )
    reference_model = transformers.ParakeetForCTC(config).eval()
    feature_extractor = transformers.ParakeetFeatureExtractor()
    vocabulary = models.WordLevel({"<unk>": 0, "▁a": 1, "b": 2, "<pad>": 3}, "<unk>")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(vocabulary), pad_token="<pad>"
    )
    for component in (reference_model, feature_extractor, tokenizer):
        component.save_pretrained(tmp_path)

    samples, rate = soundfile.read(SAMPLE, dtype="float32")
    samples = np.trim_zeros(samples)  # Recognizer trims digital silence, and transformers does not.
    features = feature_extractor(samples, sampling_rate=rate, return_tensors="pt")
    expected = reference_model(**features).logits[0].log_softmax(-1).detach()
    recognizer = asrlm.Recognizer(tmp_path)
    np.testing.assert_allclose(recognizer.emit(samples, rate), expected, atol=0.03)

    labels = recognizer.acoustic.labels
    assert (labels.blank, labels.frame_seconds) == (3, 0.08)
    # The model's language is unknown, so the English LMs are not used.
    assert recognizer.decoder.lm is None
    assert recognizer.rescorer is None
