"""Training clips: their features, stored in a file to bound memory, and the validation split."""

import logging
import math
import os
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from io import BufferedIOBase
from typing import NamedTuple

import numpy as np

from asrlm.acoustic.compact.alphabet import BpeAlphabet, normalise_transcript
from asrlm.audio.defects import Defect, describe_defects
from asrlm.audio.features import LogMel
from asrlm.audio.reading import read_utterance, resample
from asrlm.data.utterance import Utterance
from asrlm.runtime.parallel import map_in_threads
from asrlm.utils.arrays import Array
from asrlm.utils.errors import ErrorHandler, InputError
from asrlm.utils.progress import ProgressBar

log = logging.getLogger(__name__)

# More bands would resolve the harmonics of each voice, and the network would overfit to speakers.
FEATURE_EXTRACTOR = LogMel(bands=40)
FRAMES_PER_SECOND = FEATURE_EXTRACTOR.rate / FEATURE_EXTRACTOR.hop

_MIN_CLIP_SECONDS, _MAX_CLIP_SECONDS = 0.1, 40

_VALIDATION_FRACTION = 0.08  # The target size of the validation set, within the next limits.
_MIN_VALIDATION_UTTERANCES, _MAX_VALIDATION_UTTERANCES = 8, 500
_MAX_SPEAKER_SPLIT_FRACTION = 0.25  # Whole speakers may exceed the target up to this fraction.


class Clip(NamedTuple):
    """An utterance whose features are in a FeatureStore."""

    id: str  # The utterance id.
    text: str  # The normalised transcript.
    labels: Array  # The CTC targets: int32 label ids.
    file_offset: int  # The position of the features in the store's file, in bytes.
    frame_count: int  # The number of feature frames, which are 10 ms apart.

    @property
    def min_output_frames(self) -> int:
        """The length of the shortest CTC alignment: the labels, with a blank between repeats."""
        return len(self.labels) + int((np.diff(self.labels) == 0).sum())

    def get_min_frame_count(self, subsampling: int) -> int:
        """Return the fewest feature frames for which the network's output can align the labels.

        subsampling is the number of feature frames per output frame. A partial last one counts.
        """
        return subsampling * (self.min_output_frames - 1) + 1


class FeatureStore:
    """Keeps the float16 features of clips in a file that is open for reading and writing.

    `checksum` is the CRC-32 of all the features and transcripts, and identifies the data in a
    checkpoint. on_error receives the error of each unreadable utterance. `track` is the 1-based
    audio track to read.
    """

    def __init__(
        self,
        file: BufferedIOBase,
        alphabet: BpeAlphabet,
        on_error: ErrorHandler,
        track: int | None = None,
    ) -> None:
        self._file = file
        self._alphabet = alphabet
        self._on_error = on_error
        self._track = track
        self.checksum = 0

    def add_utterances(self, utterances: Sequence[Utterance], *, show_progress: bool) -> list[Clip]:
        """Store the features of the utterances, and return the clips of those that are usable."""
        clips = []
        with ProgressBar(
            "Reading audio", len(utterances), should_show=show_progress
        ) as progress_bar:
            results = map_in_threads(partial(_extract_features, track=self._track), utterances)
            for utterance, result in zip(utterances, progress_bar.track(results), strict=True):
                if isinstance(result, InputError):
                    self._on_error(result)
                elif isinstance(result, str):
                    log.warning("Skipping %s: %s", utterance.id, result)
                else:
                    clips.append(self._append_clip(utterance, result))
        return clips

    def read_features(self, clip: Clip) -> Array:
        """Return a clip's features as float32 [frames, bands]."""
        features = np.empty((clip.frame_count, FEATURE_EXTRACTOR.bands), np.float16)
        self._file.seek(clip.file_offset)
        self._file.readinto(features.data)
        return features.astype(np.float32)

    def _append_clip(self, utterance: Utterance, features: Array) -> Clip:
        text = normalise_transcript(utterance.text or "")
        file_offset = self._file.seek(0, os.SEEK_END)
        self._file.write(features.data)
        self.checksum = zlib.crc32(features.data, self.checksum)
        self.checksum = zlib.crc32(text.encode(), self.checksum)
        return Clip(
            utterance.id, text, self._alphabet.encode_text(text), file_offset, len(features)
        )


def _extract_features(utterance: Utterance, track: int | None) -> Array | InputError | str:
    """Return float16 features, the error of unreadable audio, or the reason to skip valid audio."""
    # One second beyond the limit is enough to detect a clip that is too long.
    end = min(utterance.end or math.inf, utterance.start + _MAX_CLIP_SECONDS + 1)
    defects: list[Defect] = []
    try:
        samples, rate = read_utterance(
            replace(utterance, end=end), track=track, on_defects=lambda _, new: defects.extend(new)
        )
    except InputError as error:
        return error
    if damage := [defect for defect in defects if defect.is_damage]:  # The text would not match.
        return InputError(f"{utterance.path}: {describe_defects(damage)}")
    if len(samples) < _MIN_CLIP_SECONDS * rate:
        return f"it is shorter than {_MIN_CLIP_SECONDS} s"
    if len(samples) > _MAX_CLIP_SECONDS * rate:
        return f"it is longer than {_MAX_CLIP_SECONDS} s; segment it into sentences"
    features = FEATURE_EXTRACTOR(resample(samples, rate, FEATURE_EXTRACTOR.rate))
    return np.ascontiguousarray(features, np.float16)


def split_validation_set(
    utterances: Sequence[Utterance],
) -> tuple[list[Utterance], list[Utterance]]:
    """Return a training set and a validation set, which is empty if there are few utterances.

    Whole speakers are held out if possible, and otherwise individual utterances. The selection
    depends only on speaker and utterance ids, not on a seed or on the order of the input.
    """
    target_count = min(_VALIDATION_FRACTION * len(utterances), _MAX_VALIDATION_UTTERANCES)
    if target_count < _MIN_VALIDATION_UTTERANCES:
        return list(utterances), []
    keys = [utterance.speaker or utterance.id for utterance in utterances]
    held_out_keys = _select_keys(keys, target_count, _MAX_SPEAKER_SPLIT_FRACTION * len(utterances))
    if not held_out_keys:
        keys = [utterance.id for utterance in utterances]
        held_out_keys = _select_keys(keys, target_count, math.inf)
    training_set: list[Utterance] = []
    validation_set: list[Utterance] = []
    for utterance, key in zip(utterances, keys, strict=True):
        destination = validation_set if key in held_out_keys else training_set
        destination.append(utterance)
    return training_set, validation_set


def _select_keys(keys: Sequence[str], target_count: float, max_count: float) -> set[str]:
    """Select keys in hash order until they occur target_count times, but not over max_count.

    keys has one speaker id or utterance id for each utterance. The result is empty if the
    selection would be too small for a validation set.
    """
    counts = Counter(keys)
    selected_keys = set()
    selected_count = 0
    for key in sorted(counts, key=lambda key: (zlib.crc32(ascii(key).encode()), key)):
        if selected_count < target_count and selected_count + counts[key] <= max_count:
            selected_keys.add(key)
            selected_count += counts[key]
    return selected_keys if selected_count >= _MIN_VALIDATION_UTTERANCES else set()
