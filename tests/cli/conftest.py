"""Input files for the tests of commands."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import (
    LETTERS,
    SENTENCES,
    make_ambiguous_log_probs,
    make_ctc_alignment,
    make_log_probs,
)
from tests.lattice_samples import KALDI, SLF, WORDS


@pytest.fixture
def decoding_files(run, ngram, lstm):
    """Write emissions (x.npz), labels.json, references (refs), a corpus (text) and two LMs.

    Without an LM, the utterance "one" is decoded with one error.
    """
    np.savez(
        "x.npz",
        one=make_ambiguous_log_probs("the cot sat", "the cat sat"),
        two=make_log_probs(make_ctc_alignment("a dog")),
    )
    Path("labels.json").write_text(json.dumps({"labels": LETTERS, "frame_seconds": 0.1}))
    Path("refs").write_text("one the cat sat\ntwo a dog\n")
    Path("text").write_text("\n".join(SENTENCES * 20))
    ngram.save("lm.arpa")
    lstm.save("lm.lstm")


@pytest.fixture
def lattice_files(run, ngram):
    """Write a Kaldi archive (x.txt), its words.txt, x.slf, references (refs) and lm.arpa."""
    Path("x.txt").write_text(KALDI)
    Path("words.txt").write_text(WORDS)
    Path("x.slf").write_text(SLF)
    Path("refs").write_text("one cot sat\ntwo sat\n")
    ngram.save("lm.arpa")
