"""Times lattice rescoring beside the usual method: padded batches of 100-best lists, in float32."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar
from unittest.mock import patch

import click
import numpy as np
import torch
from bench import DecodingBenchmark, TimedTexts, make_benchmark_command
from more_itertools import chunked
from reporting import MarkdownTable, compute_wer
from timing import time_call
from torch.nn.utils.rnn import pad_sequence

import asrlm
from asrlm.lattice.formats.nbest_json import parse_nbest_entry
from asrlm.lattice.formats.serialisation import build_nbest_entry
from asrlm.lm.loading import RescoringLM, resolve_neural_lms
from asrlm.lm.neural.architecture import EOS_CLASS
from asrlm.rescoring.options import ExpansionOptions
from asrlm.utils.arrays import Array
from asrlm.utils.files import JsonValue

_Item = TypeVar("_Item")
_NbestEntry = Mapping[str, JsonValue]  # One line of an N-best file, from `build_nbest_entry`.

_NBEST_SIZE = 100
_CAUSAL_BATCH_SIZE = 25  # In hypotheses. For a NeuralLM, a whole list is one batch.
_PADDING_TOKEN = -1
_WARM_UP_UTTERANCE_COUNT = 2
_FLOAT32_ENVIRONMENT = {"ASRLM_FLOAT32": "1"}


def score_causal_batch(lm: "asrlm.CausalLM", texts: Sequence[str]) -> Array:
    """Return each text's log-probability, from one padded float32 batch."""
    token_ids = lm.tokenizer(list(map(lm.written, texts)), add_special_tokens=False).input_ids
    sequences = [torch.tensor([lm.start_token, *tokens]) for tokens in token_ids]
    padded = pad_sequence(sequences, batch_first=True, padding_value=_PADDING_TOKEN)
    inputs, targets = padded[:, :-1].clamp(min=0), padded[:, 1:]
    logits = lm.get_transformer(exact=True).network(inputs, use_cache=False).logits
    losses = torch.nn.functional.cross_entropy(
        logits.flatten(0, 1), targets.flatten(), ignore_index=_PADDING_TOKEN, reduction="none"
    )
    return -losses.view(len(texts), -1).sum(dim=1).numpy()


def score_shortlist_batch(lm: asrlm.NeuralLM, texts: Sequence[str]) -> Array:
    """Return each text's log-probability under a word-level neural LM, from one padded batch."""
    network, shortlist = lm.weights.network, lm.shortlist
    sentences = [[*text.split(), "</s>"] for text in texts]
    lengths = np.array([len(words) for words in sentences])
    classes, word_ids = shortlist.look_up_words([word for words in sentences for word in words])

    is_token = np.arange(lengths.max()) < lengths[:, None]  # [batch, time]: False for padding.
    targets = np.full(is_token.shape, EOS_CLASS)
    targets[is_token] = classes
    inputs = np.column_stack([np.full(len(texts), EOS_CLASS), targets[:, :-1]])
    output = network(network.to_index_tensor(inputs.T), network.make_initial_state(len(texts)))
    features = output.features.transpose(0, 1).flatten(0, 1)  # [batch * time, embedding]
    padded_scores = network.score_classes_and_oos(
        features, np.arange(targets.size), targets.ravel()
    )

    network_scores = padded_scores.numpy()[:, is_token.ravel()]
    ngram_scores, ngram_states = shortlist.backoff.score_with_states(word_ids)
    scores = shortlist.combine_scores(classes, word_ids, ngram_states, network_scores, ngram_scores)
    return np.add.reduceat(scores, np.cumsum(lengths) - lengths)


@torch.inference_mode()
def rescore_padded_lists(
    lm: RescoringLM, weights: Mapping[str, float], entries: Sequence[_NbestEntry]
) -> list[str]:
    """Return each N-best list's best text. The last of weights is that of lm's score."""
    *first_pass_names, neural_name = weights
    best_texts = []
    for entry in entries:
        hypotheses = entry["hyps"]
        texts = [hypothesis["text"] for hypothesis in hypotheses]
        if isinstance(lm, asrlm.NeuralLM):
            neural_scores = score_shortlist_batch(lm, texts)
        else:
            assert isinstance(lm, asrlm.CausalLM)
            batches = chunked(texts, _CAUSAL_BATCH_SIZE)
            neural_scores = np.concatenate([score_causal_batch(lm, batch) for batch in batches])
        first_pass_scores = [
            sum(weights[name] * hypothesis["scores"][name] for name in first_pass_names)
            + entry["word_bonus"] * len(hypothesis["text"].split())
            for hypothesis in hypotheses
        ]
        total_scores = weights[neural_name] * neural_scores + np.array(first_pass_scores)
        best_texts.append(texts[total_scores.argmax()])
    return best_texts


def rescore_lattices(rescorer: asrlm.Rescorer, lattices: Sequence[asrlm.Lattice]) -> list[str]:
    """Return each lattice's best text after rescoring."""
    return [lattice.best().text for lattice in rescorer.rescore_all(lattices)]


def time_rescoring(
    rescore: Callable[[Sequence[_Item]], list[str]], items: Sequence[_Item]
) -> TimedTexts:
    """Return the best texts of items, and the time that `rescore` takes after a warm-up."""
    rescore(items[:_WARM_UP_UTTERANCE_COUNT])
    return time_call(partial(rescore, items))


def report_methods(
    benchmark: DecodingBenchmark,
    lm: RescoringLM,
    rescorer: asrlm.Rescorer,
    lattices: Sequence[asrlm.Lattice],
    stride: int,
    normalise: str,
) -> None:
    """Print the WER and CPU seconds of each method, on one utterance in every `stride`."""
    weights = rescorer(lattices[0]).weights
    entries: list[_NbestEntry] = [build_nbest_entry(lattice, _NBEST_SIZE) for lattice in lattices]
    rescore_batched = partial(rescore_lattices, rescorer)
    results = {
        "lattices": time_rescoring(rescore_batched, lattices[::stride]),
        "lattices, one call for each": time_rescoring(
            lambda items: [rescorer(lattice).best().text for lattice in items], lattices[::stride]
        ),
    }
    with patch.dict(os.environ, _FLOAT32_ENVIRONMENT):
        results["lattices, float32"] = time_rescoring(rescore_batched, lattices[::stride])
    baseline = time_rescoring(partial(rescore_padded_lists, lm, weights), entries[::stride])
    results["padded lists, float32"] = baseline

    references = benchmark.references[::stride]
    frame_count = sum(map(len, benchmark.emissions[::stride]))
    hours = frame_count * benchmark.frame_seconds / 3600
    table = MarkdownTable(
        f"{len(references)} utterances", "WER %", "CPU seconds", "Per hour of audio", "Speed-up"
    )
    for title, (texts, _, seconds) in results.items():
        wer = compute_wer(references, texts, normalise)
        table.print_row(title, wer, seconds, seconds / hours, baseline.cpu_seconds / seconds)
    if stride > 1:
        lattice_texts = rescore_batched(lattices)
        # A list's prefix tree gives the same scores as its padded batches, in far less time.
        prefix_trees = [parse_nbest_entry(entry) for entry in entries]
        with patch.dict(os.environ, _FLOAT32_ENVIRONMENT):
            list_texts = rescore_lattices(asrlm.Rescorer(lm, benchmark.lm), prefix_trees)
        lattice_wer = compute_wer(benchmark.references, lattice_texts, normalise)
        list_wer = compute_wer(benchmark.references, list_texts, normalise)
        print(f"WER on all: lattices {lattice_wer:.2f}, lists {list_wer:.2f}")


@make_benchmark_command
@click.option("--rescore", default="default", metavar="LM", help="A word-level or a causal LM.")
@click.option("--every", "stride", default=1, metavar="N", help="Time only every Nth utterance.")
@click.option("--normalise", default="default", help="As in `asrlm wer`.")
@click.option("--merge-beam", default=ExpansionOptions.beam, help="As in `asrlm rescore`.")
@click.option("--rescore-beam", type=float, help="As in `asrlm rescore`.")
@click.option(
    "--best-only",
    "is_best_only",
    is_flag=True,
    help="Let a causal LM skip the arcs that cannot change the best path, unlike the command line.",
)
def main(
    benchmark: DecodingBenchmark,
    rescore: str,
    stride: int,
    normalise: str,
    merge_beam: float,
    rescore_beam: float | None,
    is_best_only: bool,
) -> None:
    """Print the WER and CPU time of rescoring lattices and of rescoring padded N-best lists."""
    (lm,) = resolve_neural_lms(rescore)
    if isinstance(lm, asrlm.NeuralLM):
        lm = lm.with_backoff(benchmark.lm)
    decoder = asrlm.Decoder(benchmark.labels, benchmark.lm)
    lattices = [decoder.lattice(matrix) for matrix in benchmark.emissions]
    rescorer = asrlm.Rescorer(
        lm, benchmark.lm, beam=merge_beam, prune=rescore_beam, best_only=is_best_only
    )
    report_methods(benchmark, lm, rescorer, lattices, stride, normalise)


if __name__ == "__main__":
    main()
