"""What the decoding benchmarks share: the test set, and the peer decoders with their weights."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, wraps
from pathlib import Path

import click
import numpy as np
from reporting import compute_wer
from timing import Timed

import asrlm
from asrlm.data.labels import DEFAULT_FRAME_SECONDS
from asrlm.data.presets import PARAKEET_MODEL, SMALL_MODEL, get_preset
from asrlm.lm.ngram.base import BackoffLM
from asrlm.pipeline.builder import build_pipeline
from asrlm.pipeline.config import PipelineConfig, SearchOptions
from asrlm.pipeline.emissions_source import EmissionsSource
from asrlm.text.vocabulary import SPECIAL_TOKENS

ASRLM = "asrlm"
CTC_BEAM_DECODER = "ctc-beam-decoder"  # A C++ port of pyctcdecode.
PYCTCDECODE = "pyctcdecode"
FLASHLIGHT = "flashlight-text"

# pyctcdecode's defaults: beam_width, -beam_prune_logp and -token_min_logp.
PYCTCDECODE_BEAMS = (100, 10, 5)

# Each acoustic model's best weights on dev-other, from tune_peers.py. ctc-beam-decoder's are alpha,
# beta and unk_score_offset, and also serve pyctcdecode. flashlight's are lm_weight and word_score.
_PEER_WEIGHTS: dict[str | None, dict[str, list[float]]] = {
    SMALL_MODEL: {CTC_BEAM_DECODER: [0.4, -1, -10], FLASHLIGHT: [1.4, -1]},
    PARAKEET_MODEL: {CTC_BEAM_DECODER: [0.2, -1, -10], FLASHLIGHT: [0.4, -1]},
}
_WORD_SEPARATOR = "|"  # The label that ends a word in a character alphabet.

TimedTexts = Timed[list[str]]  # One hypothesis for each utterance.


class DecodingBenchmark:
    """A test set of emissions with its references and n-gram, which asrlm or a peer can decode.

    Attributes:
        emissions: One float32 matrix, [frames, labels], for each utterance.
        references: The reference text of each utterance, in the same order.
    """

    def __init__(
        self, emissions_path: str, reference_path: str, labels_path: str | None, lm_name: str
    ) -> None:
        source = EmissionsSource(emissions_path, labels_path)
        references_by_id = asrlm.read_transcripts(reference_path)
        utterance_ids = source.file.ids
        self.emissions = [source.file[name].astype(np.float32) for name in utterance_ids]
        self.references = [references_by_id[name] for name in utterance_ids]
        self.labels = source.labels.resolve_columns(self.emissions[0].shape[1])
        self.frame_seconds = self.labels.frame_seconds or DEFAULT_FRAME_SECONDS
        lm = asrlm.load_lm(lm_name)
        if not isinstance(lm, BackoffLM):
            raise click.ClickException(f"--lm must be an n-gram model, got {lm_name}")
        self.lm: BackoffLM = lm
        self._peer_processes: dict[str, subprocess.Popen[str]] = {}

    def compute_wer(self, hypotheses: Sequence[str]) -> float:
        """Return the WER in percent of one hypothesis for each utterance."""
        return compute_wer(self.references, hypotheses)

    def build_lstm_stages(
        self, hotwords: Sequence[str] | None = None
    ) -> tuple[asrlm.Decoder, asrlm.Rescorer]:
        """Return the decoder and the rescorer of a pipeline with the bundled LSTM."""
        search = SearchOptions(hotwords=hotwords)
        config = PipelineConfig(lm=self.lm, rescore="default", search=search)
        pipeline = build_pipeline(config, self.labels)
        assert pipeline.rescorer
        return pipeline.decoder, pipeline.rescorer

    def run_peer(
        self,
        peer: str,
        beams: Sequence[float],
        weights: Sequence[float] | None = None,
        decode_options: Mapping[str, object] | None = None,
    ) -> TimedTexts:
        """Decode the test set in the peer's process, and return its texts and times.

        `beams` and `weights` are as peer_process.py describes; `weights` default to the tuned ones.
        `decode_options` are further arguments of pyctcdecode's `decode`.
        """
        log_path = Path(self._peer_directory.name, f"{peer}.log")
        if peer not in self._peer_processes:
            self._peer_processes[peer] = self._start_peer(peer, log_path)
        process = self._peer_processes[peer]
        assert process.stdin and process.stdout

        tuned_weights = _PEER_WEIGHTS.get(self.labels.model, _PEER_WEIGHTS[SMALL_MODEL])
        request = {
            "weights": weights or tuned_weights.get(peer, tuned_weights[CTC_BEAM_DECODER]),
            "beams": beams,
            **(decode_options or {}),
        }
        print(json.dumps(request), file=process.stdin, flush=True)
        response = process.stdout.readline()
        if not response:
            sys.exit(log_path.read_text())
        return Timed(*json.loads(response))

    def _start_peer(self, peer: str, log_path: Path) -> subprocess.Popen[str]:
        python = os.environ["PYCTCDECODE_PYTHON"] if peer == PYCTCDECODE else sys.executable
        script = Path(__file__).with_name("peer_process.py")
        with open(log_path, "w") as log_file:
            return subprocess.Popen(
                [python, script, peer, self._peer_directory.name],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file,
                text=True,
            )

    @cached_property
    def _peer_directory(self) -> tempfile.TemporaryDirectory[str]:
        """The peers' inputs: an ARPA file, and labels in the LM's case with "" for the blank."""
        if not isinstance(self.lm, asrlm.NgramLM):
            raise click.ClickException("--lm cannot be a KenLM binary: the peers need it as ARPA")
        directory = tempfile.TemporaryDirectory()
        blank = self.labels.blank
        label_names = [
            "" if index == blank else name.lower() for index, name in enumerate(self.labels.names)
        ]
        metadata = {
            "label_names": label_names,
            "blank": blank,
            "lexicon": self._build_lexicon(label_names),
        }
        Path(directory.name, "metadata.json").write_text(json.dumps(metadata))
        self.lm.save(Path(directory.name, "lm.arpa"))
        np.savez(Path(directory.name, "emissions.npz"), *self.emissions)
        return directory

    def _build_lexicon(self, label_names: list[str]) -> dict[str, list[int]]:
        """Return each LM word's label ids for flashlight, or [] if the labels cannot spell it.

        The labels are its letters and a separator, or the subwords of the model's tokenizer.
        """
        words = list(self.lm.vocabulary.words[len(SPECIAL_TOKENS) :])
        if _WORD_SEPARATOR in label_names:
            label_ids = {name: index for index, name in enumerate(label_names)}

            def look_up_letters(word: str) -> list[int]:
                if not set(word) <= label_ids.keys():
                    return []
                return [label_ids[letter] for letter in word + _WORD_SEPARATOR]

            return {word: look_up_letters(word) for word in words}

        from transformers import AutoTokenizer  # Slow to import.

        revision = get_preset(self.labels.model).revision
        tokenizer = AutoTokenizer.from_pretrained(self.labels.model, revision=revision)
        token_ids = tokenizer(words, add_special_tokens=False)["input_ids"]
        return dict(zip(words, token_ids, strict=True))


def make_benchmark_command(main: Callable[..., None]) -> click.Command:
    """Return main as a command with the test set's options, which it gets as a DecodingBenchmark.

    The benchmark is main's first argument, and its other click options follow by keyword.
    """

    @click.command()
    @click.argument("emissions", metavar="X.npz")
    @click.option("--ref", required=True, metavar="REFS", help="The reference transcripts.")
    @click.option("--labels", metavar="FILE", help="The labels, unless `asrlm emit` wrote X.npz.")
    @click.option("--lm", default="default", metavar="LM", help="A lower-case n-gram.")
    @wraps(main)
    def run_main(emissions: str, ref: str, labels: str | None, lm: str, **options: object) -> None:
        main(DecodingBenchmark(emissions, ref, labels, lm), **options)

    return run_main
