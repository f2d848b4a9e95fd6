"""An n-gram LM and its weights in a model directory."""

from pathlib import Path

import asrlm
from asrlm.acoustic.loading import resolve_acoustic_directory
from asrlm.data.presets import SMALL_MODEL
from tests.helpers import SAMPLE, SAMPLE_TEXT


def test_packaged_lm_and_weights_apply_unless_overridden(run, ngram):
    model_directory = Path("model")
    lm_directory = model_directory / "language_model"
    lm_directory.mkdir(parents=True)
    for path in resolve_acoustic_directory(SMALL_MODEL).iterdir():
        (model_directory / path.name).symlink_to(path)
    ngram.save(lm_directory / "3gram.arpa")
    (lm_directory / "attrs.json").write_text('{"alpha": 0.05, "beta": 1.5}')

    result = run("transcribe", SAMPLE, "--model", model_directory, "--word-bonus", 1, "--verbose")
    assert result.out == f"{SAMPLE_TEXT}\n"
    assert f"LM: {ngram!r}" in result.err
    assert "lm_weight 0.05, internal_lm_scale 0, word_bonus 1," in result.err

    assert asrlm.Recognizer(model_directory).decoder.options.word_bonus == 1.5
    with_other_lm = asrlm.Recognizer(model_directory, lm="default", rescore=None)
    assert with_other_lm.decoder.options.word_bonus == 0
