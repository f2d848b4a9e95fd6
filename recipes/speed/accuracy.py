"""Prints a Markdown table of the WER of each stage on several sets, under Whisper's normaliser."""

import json
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from reporting import MarkdownTable

import asrlm
from asrlm.acoustic.model import Recording
from asrlm.audio.reading import iter_audio_blocks
from asrlm.data.utterance import Utterance
from asrlm.evaluation.bootstrap import compute_interval, resample_error_rates
from asrlm.evaluation.wer import SystemScore
from asrlm.pipeline.builder import Pipeline, build_pipeline
from asrlm.pipeline.config import PipelineConfig
from asrlm.pipeline.emissions_source import EmissionsSource
from asrlm.pipeline.results import UtteranceResult, complete_result, concatenate_results
from asrlm.utils.arrays import Array
from asrlm.utils.files import get_file_fingerprints

_build_cached_pipeline = cache(build_pipeline)


class SpeechSet(NamedTuple):
    """A manifest or a corpus directory, with the directory for its intermediate files."""

    path: Path
    work_directory: Path

    @property
    def name(self) -> str:
        """The names of the path's directory and file, as in `calls-dev`."""
        return f"{self.path.resolve().parent.name}-{self.path.stem}"

    def score_texts(self, texts: Mapping[str, str]) -> SystemScore:
        """Return the errors of hypotheses that are given by utterance id."""
        return asrlm.wer(asrlm.read_transcripts(self.path), texts, normalise="whisper")

    def score_stages(self, model: str, config: PipelineConfig) -> list[SystemScore]:
        """Return the errors of greedy decoding, the first pass and the rescored lattices."""
        results = list(self._iter_results(model, config))
        return [
            self.score_texts({result.id: result.greedy_text or "" for result in results}),
            self.score_texts({result.id: result.first_pass.best().text for result in results}),
            self.score_texts({result.id: result.final.best().text for result in results}),
        ]

    def _iter_results(self, model: str, config: PipelineConfig) -> Iterator[UtteranceResult]:
        """Decode a CTC model's stored emissions, or the audio with a transducer."""
        emissions_path = self.work_directory / f"{Path(model).name}.{self.name}.npz"
        self._discard_if_stale(emissions_path, model)
        if not emissions_path.exists():
            pipeline = build_pipeline(replace(config, model=model))
            if pipeline.get_acoustic_model().transducer:
                return self._recognise_audio(pipeline)
            arguments = ["emit", str(self.path), "--model", model, "-o", str(emissions_path)]
            subprocess.run([sys.executable, "-m", "asrlm", *arguments], check=True)
        source = EmissionsSource(str(emissions_path))
        pipeline = _build_cached_pipeline(config, source.labels)
        return map(complete_result, source.decode(pipeline, with_greedy=True))

    def _recognise_audio(self, pipeline: Pipeline) -> Iterator[UtteranceResult]:
        decoder = pipeline.decoder
        utterances = asrlm.find_utterances([self.path])
        all_frames = emit_utterances(pipeline, utterances)
        for utterance, frames in zip(utterances, all_frames, strict=True):
            segments = [
                UtteranceResult(result.first_pass, result.final, decoder.greedy(result.emissions))
                for result in pipeline.decode_segments(frames)
            ]
            yield concatenate_results(utterance.id, segments, decoder.word_separator)

    def score_faster_whisper(self) -> SystemScore:
        """Return the errors of faster-whisper small, whose texts are stored for later runs."""
        texts_path = self.work_directory / f"faster-whisper.{self.name}.json"
        self._discard_if_stale(texts_path, model=None)
        if not texts_path.exists():
            from audio import load_faster_whisper  # Imports transformers.

            transcribe_utterance = load_faster_whisper()
            utterances = asrlm.find_utterances([self.path])
            texts = {utterance.id: transcribe_utterance(utterance) for utterance in utterances}
            texts_path.write_text(json.dumps(texts))
        return self.score_texts(json.loads(texts_path.read_text()))

    def _discard_if_stale(self, path: Path, model: str | None) -> None:
        """Delete the stored result at `path` if it is from another model or other audio.

        A file beside it identifies the model's files, the audio files and the utterances' spans.
        """
        utterances = [
            (item.id, item.start, item.end, item.channel, get_file_fingerprints(item.path))
            for item in asrlm.find_utterances([self.path.resolve()])
        ]
        inputs = json.dumps([get_file_fingerprints(model), utterances])
        inputs_path = path.with_suffix(".inputs")
        if inputs_path.exists() and inputs_path.read_text() != inputs:
            path.unlink(missing_ok=True)
        inputs_path.write_text(inputs)


def emit_utterances(
    pipeline: Pipeline, utterances: Sequence[Utterance]
) -> Iterator[Iterator[Array]]:
    """Yield, for each utterance, the chunks of the acoustic model's output."""
    recordings = (Recording(iter_audio_blocks(utterance)) for utterance in utterances)
    return pipeline.get_acoustic_model().emit_all(recordings)


def resample_mean_wer(scores: Sequence[SystemScore]) -> np.ndarray:
    """Return the mean WER of the sets in each bootstrap resample of their utterances.

    A set's seed is its index, so the resamples of two systems are paired.
    """
    rates = []
    for seed, score in enumerate(scores):
        word_counts = np.array([len(text.split()) for text in score.reference_texts])
        rates.append(resample_error_rates(score.utterance_errors, word_counts, seed))
    return np.asarray(np.mean(rates, axis=0))


def format_scores(scores: Sequence[SystemScore], *baselines: Sequence[SystemScore]) -> list[str]:
    """Return cells with each set's WER, their mean, and its relative gain over each baseline."""
    mean_wer = np.mean([score.wer for score in scores])
    cells = [*(f"{100 * score.wer:.2f}" for score in scores), f"{100 * mean_wer:.2f}"]
    for baseline in baselines:
        gain = 1 - mean_wer / np.mean([score.wer for score in baseline])
        interval = compute_interval(1 - resample_mean_wer(scores) / resample_mean_wer(baseline))
        bounds = f" ({100 * interval.low:.1f} to {100 * interval.high:.1f})" if interval else ""
        cells.append(f"{100 * gain:.1f}{bounds}")
    return cells


@click.command()
@click.argument("work_directory", type=click.Path(file_okay=False, path_type=Path))
@click.argument("set_paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--model", "models", multiple=True, default=["granite"], help="Repeat it for more.")
@click.option("--rescore", multiple=True, default=["default"], help="As for `asrlm transcribe`.")
@click.option("--context", multiple=True, help="As for `asrlm transcribe`.")
@click.option("--peer", "has_peer", is_flag=True, help="Add a row for faster-whisper small.")
def main(
    work_directory: Path,
    set_paths: tuple[Path, ...],
    models: tuple[str, ...],
    rescore: tuple[str, ...],
    context: tuple[str, ...],
    has_peer: bool,
) -> None:
    """Score each manifest of SET_PATHS. Emissions are stored in WORK_DIRECTORY, and reused."""
    work_directory.mkdir(parents=True, exist_ok=True)
    speech_sets = [SpeechSet(path, work_directory) for path in set_paths]
    set_names = [speech_set.name for speech_set in speech_sets]
    table = MarkdownTable("", *set_names, "Mean", "Gain over greedy, %", "Gain over the n-gram, %")
    config = PipelineConfig(rescore=rescore, context=context)
    for model in models:
        scores_by_set = [speech_set.score_stages(model, config) for speech_set in speech_sets]
        greedy, first_pass, rescored = zip(*scores_by_set, strict=True)
        table.print_row(f"{model}: greedy", *format_scores(greedy))
        table.print_row("n-gram", *format_scores(first_pass, greedy))
        table.print_row("rescored", *format_scores(rescored, greedy, first_pass))
    if has_peer:
        peer_scores = [speech_set.score_faster_whisper() for speech_set in speech_sets]
        table.print_row("faster-whisper small", *format_scores(peer_scores))


if __name__ == "__main__":
    main()
