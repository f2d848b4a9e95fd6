"""Training a compact acoustic model from transcribed utterances."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from asrlm.acoustic.compact.alphabet import BpeAlphabet, normalise_transcript
from asrlm.acoustic.compact.clips import (
    FEATURE_EXTRACTOR,
    FRAMES_PER_SECOND,
    Clip,
    FeatureStore,
    split_validation_set,
)
from asrlm.acoustic.compact.encoder import CompactEncoder, EncoderShape
from asrlm.acoustic.compact.options import AcousticOptions, resolve_acoustic_hyperparameters
from asrlm.acoustic.compact.trainer import CtcLearner, CtcTrainer
from asrlm.acoustic.compact.weights import AcousticWeights
from asrlm.data.utterance import Utterance
from asrlm.runtime.device import select_device
from asrlm.training import distributed
from asrlm.training.checkpoint import Checkpoint
from asrlm.training.history import History
from asrlm.training.hyperparameters import Hyperparameters
from asrlm.training.optimisation import build_with_seed, count_parameters, translate_memory_errors
from asrlm.utils.errors import ErrorHandler, InputError, raise_error
from asrlm.utils.files import PathLike

log = logging.getLogger(__name__)

# Output frames are 80 ms long, or 40 ms if too many clips are dense. A clip is dense if its
# shortest alignment would occupy more than _MAX_LABEL_DENSITY of its 80 ms frames.
_DEFAULT_SUBSAMPLING, _DENSE_SUBSAMPLING = 8, 4
_MAX_LABEL_DENSITY = 0.85
_MAX_DENSE_CLIP_FRACTION = 0.03


@contextmanager
def _flush_denormals() -> Iterator[None]:
    """Treat denormal floats, which double the CPU time, as zero. New threads inherit this mode."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@_flush_denormals()
@translate_memory_errors("`hidden` or `batch_seconds`")
def train_acoustic_model(
    utterances: Sequence[Utterance],
    options: AcousticOptions | None = None,
    *,
    dev: Sequence[Utterance] | None = None,
    checkpoint: PathLike | None = None,
    history: History | None = None,
    progress: bool = False,
    on_error: ErrorHandler = raise_error,
    track: int | None = None,
) -> AcousticWeights:
    """Train a compact CTC model from scratch, and return the weights with the best validation.

    `dev` is the validation set; without it, some speakers are held out. If the file `checkpoint`
    exists, training resumes from it, and reaches the same result unless `options.minutes` limits
    the run. The features are stored in an anonymous temporary file in the same directory. `history`
    receives the learning curves, and `progress` enables progress bars. If `on_error` returns, the
    unreadable utterance is skipped. `track` is the 1-based audio track to read from each file.

    Under torchrun, every process passes all the utterances, and reads only its own shard of them.
    """
    distributed.init_process_group()
    options = options or AcousticOptions()
    history = history or History()
    training_set, validation_set = _select_data_sets(utterances, dev)
    texts = [normalise_transcript(utterance.text or "") for utterance in training_set]
    alphabet = BpeAlphabet(texts, options.pieces)
    with tempfile.TemporaryFile(dir=Path(checkpoint).parent if checkpoint else None) as file:
        store = FeatureStore(file, alphabet, on_error, track)
        shard = slice(distributed.get_rank(), None, distributed.get_world_size())
        show_progress = progress and distributed.is_main_process()
        clips = store.add_utterances(training_set[shard], show_progress=show_progress)
        validation_clips = store.add_utterances(validation_set[shard], show_progress=show_progress)
        if validation_set and not distributed.all_reduce_sum(len(validation_clips))[0]:
            raise InputError("none of the validation utterances can be used")
        subsampling = _select_subsampling(clips)
        clips = _drop_unalignable_clips(clips, subsampling)
        speech_seconds = _sum_speech_seconds(clips)
        settings = resolve_acoustic_hyperparameters(options, speech_seconds, subsampling)
        network = _build_encoder(settings, len(alphabet.names))
        log.info(
            "Training on %s minutes of speech, at most %d epochs, %d labels, %s parameters",
            f"{speech_seconds / 60:,.1f}",
            settings.epochs,
            len(alphabet.names),
            f"{count_parameters(network):,}",
        )
        learner = CtcLearner(network, settings, store)
        trainer = CtcTrainer(learner, store, alphabet, clips, validation_clips)
        # A checkpoint is resumed only if these values match. The keys appear in the error message.
        identity = {"audio or text": distributed.gather_objects(store.checksum), **vars(settings)}
        history.error_name = trainer.error_name
        network = trainer.run(Checkpoint(checkpoint, identity), history, progress=progress)
    return AcousticWeights(network, alphabet.names, FEATURE_EXTRACTOR)


def _select_data_sets(
    utterances: Sequence[Utterance], dev: Sequence[Utterance] | None
) -> tuple[list[Utterance], list[Utterance]]:
    """Return the transcribed training and validation utterances, splitting if dev is None."""
    training_set = _select_transcribed(utterances, "training")
    if dev is not None:
        return training_set, _select_transcribed(dev, "validation")
    training_set, validation_set = split_validation_set(training_set)
    training_speakers = {utterance.speaker for utterance in training_set}
    validation_speakers = {utterance.speaker for utterance in validation_set} - {None}
    speaker_count = len(validation_speakers - training_speakers)
    if not validation_set:
        log.info("There are too few utterances for a validation set; pass `dev` to measure the WER")
    elif speaker_count:
        speakers = "1 speaker" if speaker_count == 1 else f"{speaker_count} speakers"
        log.info("Holding out %d utterances, all those of %s", len(validation_set), speakers)
    else:
        log.info("Holding out %d utterances", len(validation_set))
    return training_set, validation_set


def _select_transcribed(utterances: Sequence[Utterance], set_name: str) -> list[Utterance]:
    """Return the utterances that have a transcript, with one warning about any others."""
    skipped_ids = [utterance.id for utterance in utterances if utterance.text is None]
    if len(skipped_ids) == len(utterances):
        raise InputError(
            f'the {set_name} audio has no transcripts; pass a manifest with "text" fields'
        )
    if skipped_ids and distributed.is_main_process():
        others = f" and {len(skipped_ids) - 1:,} more" if len(skipped_ids) > 1 else ""
        log.warning("Skipping %s%s: no transcript", skipped_ids[0], others)
    return [utterance for utterance in utterances if utterance.text is not None]


def _select_subsampling(clips: Sequence[Clip]) -> int:
    """Return the number of feature frames per output frame, for the clips of all processes."""
    local_dense_count = sum(
        _DEFAULT_SUBSAMPLING * clip.min_output_frames > _MAX_LABEL_DENSITY * clip.frame_count
        for clip in clips
    )
    dense_count, clip_count = distributed.all_reduce_sum(local_dense_count, len(clips))
    is_dense = dense_count > _MAX_DENSE_CLIP_FRACTION * clip_count
    return _DENSE_SUBSAMPLING if is_dense else _DEFAULT_SUBSAMPLING


def _drop_unalignable_clips(clips: Sequence[Clip], subsampling: int) -> list[Clip]:
    """Return the clips that have enough frames for their labels, and warn about each other one."""
    alignable_clips = []
    for clip in clips:
        if clip.frame_count >= clip.get_min_frame_count(subsampling):
            alignable_clips.append(clip)
        else:
            seconds = clip.frame_count / FRAMES_PER_SECOND
            message = "Skipping %s: %.2f s is too short for %d characters"
            log.warning(message, clip.id, seconds, len(clip.text))
    return alignable_clips


def _sum_speech_seconds(clips: Sequence[Clip]) -> float:
    """Return the duration of the training clips of all processes, which must not be 0."""
    (frame_count,) = distributed.all_reduce_sum(sum(clip.frame_count for clip in clips))
    if not frame_count:
        raise InputError("none of the training utterances can be used")
    return frame_count / FRAMES_PER_SECOND


def _build_encoder(settings: Hyperparameters, label_count: int) -> CompactEncoder:
    shape = EncoderShape(
        bands=FEATURE_EXTRACTOR.bands,
        classes=label_count,
        hidden=settings.hidden,
        layers=settings.layers,
        kernel=settings.kernel,
        subsampling=settings.subsampling,
    )
    return build_with_seed(lambda: CompactEncoder(shape), settings.seed).to(select_device())
