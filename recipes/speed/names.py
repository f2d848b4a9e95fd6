"""Measures from audio, for any model, how many missed rare words are found as hotwords."""

import click
from accuracy import emit_utterances
from hotwords import count_detections, find_rare_words
from reporting import MarkdownTable, compute_wer
from speech import list_references

import asrlm
from asrlm.pipeline.builder import Pipeline, build_pipeline
from asrlm.pipeline.config import PipelineConfig


def report_set(table: MarkdownTable, pipeline: Pipeline, path: str) -> None:
    """Print a table row for the manifest at `path`, whose rare words are all hotwords at once."""
    assert pipeline.decoder.lm
    utterances = asrlm.find_utterances(path)
    references = list_references(utterances)
    names = find_rare_words(references, pipeline.decoder.lm)

    plain_texts, biased_texts = [], []
    for chunks in map(list, emit_utterances(pipeline, utterances)):
        plain_texts.append(pipeline.transcribe_emissions(chunks).text)
        biased_texts.append(pipeline.transcribe_emissions(chunks, names).text)

    cells: list[float] = [len(names)]
    for texts in (plain_texts, biased_texts):
        occurrence_count, hit_count, false_alarm_count = count_detections(names, references, texts)
        wer = compute_wer(references, texts, "whisper")
        cells += [occurrence_count - hit_count, false_alarm_count, wer]
    table.print_row(path, *cells)


@click.command()
@click.argument("set_paths", nargs=-1, required=True, type=click.Path(exists=True))
@click.option("--model", default="default", metavar="NAME", help="An English acoustic model.")
def main(set_paths: tuple[str, ...], model: str) -> None:
    """Transcribe each manifest of SET_PATHS without hotwords, and with its rare words."""
    pipeline = build_pipeline(PipelineConfig(model=model, lm="default"))
    titles = ["Missed", "False alarms", "WER %", "With hotwords: missed", "False alarms", "WER %"]
    table = MarkdownTable("Set", "Rare words", *titles)
    for path in set_paths:
        report_set(table, pipeline, path)


if __name__ == "__main__":
    main()
