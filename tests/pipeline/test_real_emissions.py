"""Accuracy of the bundled LMs and default settings, on stored emissions of real speech."""

from typing import NamedTuple

import numpy as np
import pytest

import asrlm
from asrlm.evaluation.transcripts import read_transcripts
from tests.helpers import require_shared_data

MODELS = ["wav2vec2", "parakeet"]


class EvaluationSet(NamedTuple):
    """An acoustic model's labels, and the emissions and reference of each utterance."""

    labels: asrlm.Labels
    emissions: list[np.ndarray]
    references: list[str]

    def compute_wer(self, decoder, **options):
        """Return the WER of decoder, as a percentage."""
        transcripts = decoder.decode_batch(self.emissions, **options)
        return 100 * asrlm.wer(self.references, [transcript.text for transcript in transcripts]).wer


def load_dev_other(model):
    references = read_transcripts(require_shared_data("emissions/dev-other.ref.txt"))
    archive = np.load(require_shared_data(f"emissions/{model}.dev-other.npz"))
    labels = asrlm.Labels.from_source(require_shared_data(f"emissions/{model}.labels.json"))
    emissions = [archive[utterance_id] for utterance_id in references]
    return EvaluationSet(labels, emissions, list(references.values()))


def measure_stages(run, model, set_name):
    """Run `asrlm decode`, and return the WER percentage by stage, and the lattice density."""
    emissions = require_shared_data(f"emissions/{model}.{set_name}.npz")
    labels = require_shared_data(f"emissions/{model}.labels.json")
    references = require_shared_data(f"emissions/{set_name}.ref.txt")
    result = run("decode", emissions, "--labels", labels, "--ref", references, "-o", "out")
    _, *stage_rows, density_row = (line.split() for line in result.out.splitlines())
    return {row[0]: float(row[1]) for row in stage_rows}, float(density_row[0])


def compute_ctc_log_prob(log_probs, labels, text):
    """Run the CTC forward algorithm, allowing any number of separators around each word.

    The labels are upper-case letters, with the blank at index 0.
    """
    label_ids = [labels.index(letter) for letter in f" {text} ".upper().replace(" ", "|")]
    # Each even state emits a label, and the next state emits the blank.
    state_labels = np.array([label for label_id in label_ids for label in (label_id, 0)])
    state_count = len(state_labels)
    transitions = np.eye(state_count) + np.eye(state_count, k=1)
    for state in range(0, state_count, 2):
        transitions[state + 1, state] = labels[state_labels[state]] == "|"
        if state + 2 < state_count:
            transitions[state, state + 2] = state_labels[state] != state_labels[state + 2]
    # The leading and trailing separators are optional: a path starts at the blank after the first,
    # and ends at the last letter or later.
    forward_probs = np.eye(state_count)[1]
    for probs in np.exp(log_probs.astype(np.float64)):
        forward_probs = (forward_probs @ transitions) * probs[state_labels]
    return np.log(forward_probs[-4:].sum())


@pytest.mark.parametrize(
    ("model", "max_wers"),
    [
        ("wav2vec2", {"greedy": 9.94, "n-gram": 7.6, "rescored": 7.25, "oracle": 4.5}),
        ("parakeet", {"greedy": 3.98, "n-gram": 3.6, "rescored": 3.6, "oracle": 1.4}),
    ],
)
def test_librispeech_wer_and_lattice_density_are_within_limits(run, model, max_wers):
    wers, density = measure_stages(run, model, "dev-other")
    assert list(wers) == list(max_wers)
    assert all(wers[stage] <= max_wer for stage, max_wer in max_wers.items()), wers
    assert density <= 15


@pytest.mark.parametrize("model", MODELS)
def test_no_stage_increases_wer_on_common_voice(run, model):
    wers, _ = measure_stages(run, model, "common-voice")
    assert list(wers.values()) == sorted(wers.values(), reverse=True)


def test_lattice_acoustic_scores_approximate_ctc_log_probs():
    archive = np.load(require_shared_data("emissions/wav2vec2.dev-other.npz"))
    decoder = asrlm.Decoder(require_shared_data("emissions/wav2vec2.labels.json"), "default")
    absolute_errors = []
    for utterance_id in archive.files[::10]:
        log_probs = archive[utterance_id]
        for transcript in decoder.lattice(log_probs).nbest(5):
            expected = compute_ctc_log_prob(log_probs, decoder.labels.names, transcript.text)
            absolute_errors.append(abs(transcript.scores["acoustic"] - expected))
    print("median, 90th and 99th percentile:", np.percentile(absolute_errors, [50, 90, 99]))
    assert np.median(absolute_errors) < 0.2
    assert np.percentile(absolute_errors, 90) < 0.6


@pytest.mark.parametrize("model", MODELS)
def test_default_weights_reduce_wer_of_model_without_preset(model):
    dev_set = load_dev_other(model)
    anonymous_labels = {"labels": dev_set.labels.names, "blank": dev_set.labels.blank}
    wer_with_lm = dev_set.compute_wer(asrlm.Decoder(lm="default", **anonymous_labels))
    wer_without_lm = dev_set.compute_wer(asrlm.Decoder(**anonymous_labels))
    assert wer_with_lm < 0.9 * wer_without_lm


@pytest.mark.parametrize("model", MODELS)
def test_wider_beams_and_distractor_hotwords_do_not_increase_wer(model):
    dev_set = load_dev_other(model)
    decoder = asrlm.Decoder(dev_set.labels, "default")
    baseline_wer = dev_set.compute_wer(decoder)

    wide_decoder = asrlm.Decoder(dev_set.labels, "default", beam=12, token_beam=9)
    assert dev_set.compute_wer(wide_decoder) < baseline_wer + 0.05

    # A partial match widens the beams, which can correct a search error.
    assert dev_set.compute_wer(decoder, hotwords="bank of the north") <= baseline_wer
    reference_words = set(" ".join(dev_set.references).lower().split())
    distractors = [word for word in decoder.lm.word_index.keys if word not in reference_words]
    for hotwords in (distractors[:2000], distractors[::40][:2000]):
        assert dev_set.compute_wer(decoder, hotwords=hotwords) < baseline_wer + 0.2
