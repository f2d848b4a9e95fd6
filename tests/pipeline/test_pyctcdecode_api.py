import json

import numpy as np
import pytest
from hypothesis import given

import asrlm
from tests.helpers import (
    LETTERS,
    SEEDS,
    compute_ctc_log_probs,
    make_ambiguous_log_probs,
    make_ctc_alignment,
    make_log_probs,
    make_random_log_probs,
)

UPPER_CASE_LABELS = ["<pad>", *(label.upper() for label in LETTERS[1:])]
AMBIGUOUS = make_ambiguous_log_probs("the cot sat", "the cat sat")


def test_decode_outputs_case_of_labels(ngram):
    assert asrlm.build_ctcdecoder(LETTERS, ngram).decode(AMBIGUOUS) == "the cat sat"
    assert asrlm.build_ctcdecoder(UPPER_CASE_LABELS, ngram).decode(AMBIGUOUS) == "THE CAT SAT"


def test_decode_appends_missing_blank_and_accepts_probabilities():
    probabilities = np.exp(np.roll(AMBIGUOUS, -1, axis=1))
    assert asrlm.build_ctcdecoder([" ", *LETTERS[2:]]).decode(probabilities) == "the cot sat"


@pytest.mark.parametrize(
    ("labels", "expected"), [(LETTERS, "the cat sat"), (UPPER_CASE_LABELS, "THE CAT SAT")]
)
def test_hotword_phrase_is_boosted_in_case_of_labels(labels, expected):
    decoder = asrlm.build_ctcdecoder(labels)
    assert decoder.decode(AMBIGUOUS, hotwords=["Cat  Sat", ""]) == expected
    assert decoder.decode_beams(AMBIGUOUS, hotwords=["Cat Sat"])[0].text == expected
    assert decoder.decode_batch(None, [AMBIGUOUS] * 2, hotwords=iter(["cat"])) == [expected] * 2


def test_only_long_words_of_hotword_phrase_are_boosted_alone():
    log_probs = make_ambiguous_log_probs("the cot tagle", "the cat table")
    decoder = asrlm.build_ctcdecoder(LETTERS)
    assert decoder.decode(log_probs, hotwords=["cat food table"]) == "the cot table"


def test_decode_beams_separates_spaced_words_in_unspaced_script():
    labels = ["<pad>", "▁a", "▁b", *"你好世界"]
    log_probs = np.log(np.eye(len(labels))[[3, 4, 5, 6, 1, 2, 0]] + 1e-6)
    decoder = asrlm.build_ctcdecoder(labels)
    assert decoder.decode_beams(log_probs)[0].text == decoder.decode(log_probs) == "你好世界a b"


@pytest.mark.parametrize(("hotword", "weight", "expected"), [("a", 8, 2), ("a cat", 100, 15)])
def test_hotword_weight_is_scaled_by_length_and_capped(hotword, weight, expected):
    decoder = asrlm.build_ctcdecoder(LETTERS)
    log_probs = make_log_probs(make_ctc_alignment("a cat"))
    best = decoder.decode_beams(log_probs, hotwords=[hotword], hotword_weight=weight)[0]
    assert best.lm_score - best.logit_score == pytest.approx(expected)


def test_load_from_dir_reads_alphabet_lm_and_weights(tmp_path, ngram):
    labels = ["", " ", *LETTERS[2:]]
    (tmp_path / "alphabet.json").write_text(json.dumps({"labels": labels, "is_bpe": False}))
    assert asrlm.BeamSearchDecoderCTC.load_from_dir(tmp_path).decode(AMBIGUOUS) == "the cot sat"

    lm_path = tmp_path / "language_model" / "3gram.arpa"
    lm_path.parent.mkdir()
    ngram.save(lm_path)
    lm_path.with_name("attrs.json").write_text('{"alpha": 0.7, "beta": 2.0}')
    expected = asrlm.build_ctcdecoder(labels, lm_path, alpha=0.7, beta=2.0).decode_beams(AMBIGUOUS)
    decoder = asrlm.BeamSearchDecoderCTC.load_from_hf_hub(str(tmp_path))
    assert decoder.decode_beams(AMBIGUOUS) == expected


def test_build_ctcdecoder_accepts_kenlm_model(tmp_path, ngram):
    kenlm = pytest.importorskip("kenlm", reason="needs the kenlm extra")
    ngram.save(tmp_path / "lm.arpa")
    decoder = asrlm.build_ctcdecoder(LETTERS, kenlm.Model(str(tmp_path / "lm.arpa")))
    assert decoder.decode(AMBIGUOUS) == "the cat sat"


def test_decode_beams_returns_word_frames_and_both_scores(ngram):
    decoder = asrlm.build_ctcdecoder(LETTERS, ngram, alpha=0.5, beta=1.0)
    beams = decoder.decode_beams(make_log_probs(make_ctc_alignment("a cat")))
    ((text, state, word_frames, logit_score, lm_score),) = beams
    assert (text, state, word_frames) == ("a cat", None, [("a", (0, 1)), ("cat", (4, 9))])
    assert lm_score == pytest.approx(logit_score + 0.5 * ngram.score("a cat") + 2, abs=1e-3)


@given(SEEDS)
def test_decode_beams_matches_exhaustive_search(seed):
    labels = ["", "a", "b"]
    log_probs = make_random_log_probs(np.random.default_rng(seed), 5, len(labels))
    expected = compute_ctc_log_probs(log_probs, labels)
    beams = asrlm.build_ctcdecoder(labels).decode_beams(log_probs, 1000, -200, -200)
    assert {beam.text: beam.logit_score for beam in beams} == pytest.approx(expected, abs=1e-3)


def test_batch_methods_match_single_calls_with_any_pool(ngram):
    decoder = asrlm.build_ctcdecoder(LETTERS, ngram)
    batch = [AMBIGUOUS, AMBIGUOUS[:14]]
    assert decoder.decode_batch(object(), batch) == ["the cat sat", "the cat"]
    expected = [[(b[0], *b[2:]) for b in decoder.decode_beams(item, 5)] for item in batch]
    assert decoder.decode_beams_batch(None, batch, 5) == expected


def test_reset_params_changes_lm_weight(ngram):
    decoder = asrlm.build_ctcdecoder(LETTERS, ngram)
    decoder.reset_params(alpha=0, beta=0)
    assert decoder.decode(AMBIGUOUS) == "the cot sat"


def test_unsupported_arguments_are_reported(caplog):
    decoder = asrlm.build_ctcdecoder(LETTERS, unk_score_offset=-5)
    assert "`unk_score_offset` has no effect" in caplog.text
    with pytest.raises(asrlm.InputError, match="`lm_start_state`"):
        decoder.decode(AMBIGUOUS, lm_start_state=object())
    with pytest.raises(asrlm.InputError, match="`beam_prune_logp`"):
        decoder.decode(AMBIGUOUS, beam_prune_logp=10)


def test_transformers_pipeline_accepts_decoder(tmp_path, ngram):
    import torch
    import transformers

    (tmp_path / "vocab.json").write_text(json.dumps({name: i for i, name in enumerate(LETTERS)}))
    config = transformers.Wav2Vec2Config(
        vocab_size=len(LETTERS),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        conv_dim=(8,) * 7,
    )
    model = transformers.Wav2Vec2ForCTC(config).eval()
    model.lm_head.register_forward_hook(lambda *_: torch.tensor(AMBIGUOUS)[None])
    recognise = transformers.pipeline(
        "automatic-speech-recognition",
        model=model,
        tokenizer=transformers.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json")),
        feature_extractor=transformers.Wav2Vec2FeatureExtractor(),
        decoder=asrlm.build_ctcdecoder(LETTERS, ngram),
    )
    result = recognise(np.zeros(8000, np.float32), return_timestamps="word")
    assert result["text"] == "the cat sat"
    assert result["chunks"][1] == {"text": "cat", "timestamp": pytest.approx((0.16, 0.26))}
