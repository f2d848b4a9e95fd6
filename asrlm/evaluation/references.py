"""The test set: normalised references, their speakers, and the blocks of the bootstrap.

A block is the unit that the bootstrap resamples for the confidence interval of the WER.
A speaker's errors are correlated, so resampling utterances underestimates the variance of the WER.
Speakers are therefore the blocks where there are enough of them. Otherwise the blocks are
utterances or, for a few long utterances, segments of about 100 words.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TypedDict

import numpy as np

from asrlm.evaluation.bootstrap import MIN_BLOCKS, RESAMPLE_COUNT
from asrlm.evaluation.normalisation import TextNormaliser, is_unspaced
from asrlm.evaluation.speakers import SpeakerSource, resolve_speakers
from asrlm.evaluation.transcript_table import TranscriptTable
from asrlm.text.case import detect_case_language
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

# Texts by utterance id, texts in order, or one text as a string.
Texts = Mapping[str, str] | Sequence[str]

_MIN_SPEAKER_BLOCKS = 8  # With fewer speakers, `resample="auto"` does not resample speakers.
_MIN_UTTERANCE_BLOCKS = 20  # With fewer utterances, it resamples segments if they are long.
_SEGMENT_WORDS = 100

# The sample in which an unspaced script is detected.
_SCRIPT_SAMPLE_UTTERANCES = 100
_SCRIPT_SAMPLE_CHARACTERS = 1000  # Of each utterance.


class ScoringOptions(TypedDict, total=False):
    """The keyword arguments of `wer`, `compare` and `compare_files`, which `wer` documents."""

    normalise: str | None
    optional_words: bool
    drop_tags: bool
    split_characters: bool
    language: str | None
    speakers: SpeakerSource
    resample: str
    seed: int


class References:
    """A test set that is prepared once, for scoring any number of systems.

    The keyword arguments are those of `wer`. Lists of ids, texts and speakers are parallel.

    Attributes:
        ids: The utterance ids; "0", "1", ... if the texts were a sequence.
        raw_texts: The references before normalisation.
        texts: The references after normalisation.
        speakers: Each utterance's speaker, or None if the speakers are unknown.
        speaker_source: Where the speakers came from, as the reports describe it.
        normaliser: The normalisation for references and hypotheses.
        seed: The seed of the bootstrap.
    """

    def __init__(
        self,
        texts: Texts,
        *,
        normalise: str | None = None,
        optional_words: bool = False,
        drop_tags: bool = False,
        split_characters: bool = False,
        language: str | None = None,
        speakers: SpeakerSource = None,
        resample: str = "auto",
        seed: int = 0,
    ) -> None:
        if resample not in ("auto", "speaker", "utterance"):
            raise InputError(f"`resample` must be auto, speaker or utterance, got {resample!r}")
        self.seed = seed
        self._resample = resample
        self._is_positional = not isinstance(texts, Mapping)

        texts_by_id = _index_by_id(texts)
        self.ids = list(texts_by_id)
        self.raw_texts = list(texts_by_id.values())
        language = language or detect_case_language(" ".join(self.raw_texts))
        if normalise is None:
            normalise = texts.default_normalise if isinstance(texts, TranscriptTable) else "default"
        self.normaliser = TextNormaliser(
            normalise, optional_words, drop_tags, split_characters, language
        )
        self.texts = list(map(self.normaliser.apply, self.raw_texts))
        if not any(self.texts):
            raise InputError("the references contain no words, so the WER is undefined")

        # The result of `read_transcripts` carries the speakers that its files name.
        speakers = speakers or getattr(texts, "speakers", None) or None
        self.speakers, self.speaker_source = resolve_speakers(list(map(str, self.ids)), speakers)
        if resample == "speaker":
            self._require_speakers()  # Raises now, instead of when an interval is first computed.

    def match_hypotheses(self, hypotheses: Texts) -> list[str | None]:
        """Return the hypothesis for each utterance, or None where it is missing."""
        hypotheses_by_id = _index_by_id(hypotheses)
        if self._is_positional and len(hypotheses_by_id) != len(self.ids):
            raise InputError(
                f"expected {len(self.ids)} hypotheses, one for each reference, "
                f"got {len(hypotheses_by_id)}"
            )
        check_hypothesis_ids(self.index_by_id, hypotheses_by_id)
        return list(map(hypotheses_by_id.get, self.ids))

    @cached_property
    def index_by_id(self) -> dict[str, int]:
        """Return the index of each utterance, by id."""
        return {utterance_id: index for index, utterance_id in enumerate(self.ids)}

    @property
    def needs_cer(self) -> bool:
        """Return whether the script has no spaces between words, so that WER is uninformative."""
        sample = "".join(
            text[:_SCRIPT_SAMPLE_CHARACTERS] for text in self.texts[:_SCRIPT_SAMPLE_UTTERANCES]
        )
        return not self.normaliser.split_characters and is_unspaced(sample)

    @property
    def speaker_count(self) -> int:
        """Return the number of distinct speakers, or 0 if they are unknown."""
        return len(set(self.speakers or ()))

    def index_speakers(self) -> tuple[list[str], Array]:
        """Return the sorted speaker names, and each utterance's index in them: int [utterances]."""
        speakers = self._require_speakers()
        indices = {speaker: index for index, speaker in enumerate(sorted(set(speakers)))}
        return list(indices), np.array([indices[speaker] for speaker in speakers])

    def _require_speakers(self) -> list[str]:
        if self.speakers is None:
            raise InputError(
                "the references have no speaker labels; "
                "pass a utt2spk file with `speakers`, or a speaker pattern"
            )
        return self.speakers

    @cached_property
    def block_unit(self) -> str:
        """Return what the bootstrap resamples: "speaker", "utterance" or "segment"."""
        if self._resample != "auto":
            return self._resample
        utterance_count = len(self.ids)
        if _MIN_SPEAKER_BLOCKS <= self.speaker_count < utterance_count:
            return "speaker"
        if utterance_count < _MIN_UTTERANCE_BLOCKS and self.segment_counts.mean() >= 2:
            return "segment"
        return "utterance"

    @cached_property
    def segment_counts(self) -> Array:
        """Return the number of segments in each utterance, at least 1: int [utterances]."""
        return np.array([max(len(text.split()) // _SEGMENT_WORDS, 1) for text in self.texts])

    @cached_property
    def block_indices(self) -> Array:
        """Return each utterance's block, or its first one if it has several: int [utterances].

        Blocks are numbered in the sorted order of the speakers or ids, so that the intervals do
        not depend on the order of the utterances.
        """
        if self.block_unit == "speaker":
            _, speaker_indices = self.index_speakers()
            return speaker_indices
        order = sorted(range(len(self.ids)), key=lambda index: str(self.ids[index]))
        if self.block_unit == "segment":
            block_counts = self.segment_counts[order]
        else:
            block_counts = np.ones(len(order), int)
        first_blocks = np.cumsum(block_counts) - block_counts
        return first_blocks[np.argsort(order)]

    @property
    def block_count(self) -> int:
        """Return the number of blocks that the bootstrap resamples."""
        if self.block_unit == "segment":
            return int(self.segment_counts.sum())
        return int(self.block_indices.max() + 1)

    def describe_resampling(self) -> str:
        """Return a description of how the intervals are computed, suitable for a paper."""
        block_count = self.block_count
        speaker_count = self.speaker_count
        if self.block_unit == "segment":
            units = f"segments of about {_SEGMENT_WORDS} words"
        else:
            units = f"{self.block_unit}s"
        if block_count < MIN_BLOCKS:
            return f"none, since they take at least {MIN_BLOCKS} {units}"

        method = (
            f"95%, from {RESAMPLE_COUNT:,} double-or-nothing bootstrap resamples "
            f"of {block_count:,} {units}"
        )
        if self.block_unit == "speaker" or speaker_count == block_count:
            return method
        if speaker_count > 1:
            population = f"these {speaker_count:,} speakers"
        else:
            population = "the speakers of this test set"
        return f"{method}. They hold for {population}, and would be wider for new ones"


def check_hypothesis_ids(references: Collection[str], hypotheses: Collection[str]) -> None:
    """Raise InputError if an utterance id in `hypotheses` is not among those in `references`."""
    unknown_ids = [utterance_id for utterance_id in hypotheses if utterance_id not in references]
    if not unknown_ids:
        return
    message = f"there is no reference for {unknown_ids[0]}"
    if len(unknown_ids) > 1:
        message += f" and {len(unknown_ids) - 1} more"
    raise InputError(message)


def _index_by_id(texts: Texts) -> Mapping[str, str]:
    """Return `texts` as a mapping. A sequence gets the ids "0", "1", ..."""
    if isinstance(texts, Mapping):
        return texts
    if isinstance(texts, str):
        return {"0": texts}
    return {str(index): text for index, text in enumerate(texts)}
