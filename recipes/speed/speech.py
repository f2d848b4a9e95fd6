"""Reading the audio and the references of a corpus's utterances."""

from collections.abc import Iterable

import click

from asrlm.audio.reading import read_utterance, resample
from asrlm.data.utterance import Utterance
from asrlm.utils.arrays import Array

SAMPLE_RATE = 16000


def read_samples(utterance: Utterance) -> Array:
    """Return the utterance's samples at SAMPLE_RATE."""
    return resample(*read_utterance(utterance), SAMPLE_RATE)


def list_references(utterances: Iterable[Utterance]) -> list[str]:
    """Return each utterance's reference text, or raise ClickException if one has none."""
    references = []
    for utterance in utterances:
        if utterance.text is None:
            raise click.ClickException(f"{utterance.path} has no reference text")
        references.append(utterance.text)
    return references
