"""The CTC specialisation of the training loop: the loss, the optimisers and validation by WER."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asrlm.acoustic.compact.alphabet import BpeAlphabet
from asrlm.acoustic.compact.augmentation import augment_features
from asrlm.acoustic.compact.batches import ClipBatch, batch_by_length, make_epoch_batches
from asrlm.acoustic.compact.clips import FRAMES_PER_SECOND, Clip, FeatureStore
from asrlm.acoustic.compact.encoder import BLANK, CompactEncoder, EncoderShape
from asrlm.evaluation.wer import wer
from asrlm.runtime.device import select_compute_dtype
from asrlm.training import distributed
from asrlm.training.dropout import SeededDropout
from asrlm.training.history import ValidationResult
from asrlm.training.hyperparameters import Hyperparameters
from asrlm.training.loop import TrainingLoop
from asrlm.training.muon import Muon
from asrlm.training.optimisation import BaseLearner

# The weight of the loss on the middle block (intermediate CTC, Lee and Watanabe 2021).
_INTERMEDIATE_LOSS_WEIGHT = 0.3
# Augmentation ramps up over these steps, while the network learns its first alignments.
_AUGMENTATION_WARMUP_STEPS = 300
_ADAM_BETAS = (0.9, 0.98)


class CtcLearner(BaseLearner[CompactEncoder]):
    """Computes the gradient of the CTC loss on augmented clips."""

    def __init__(
        self, network: CompactEncoder, settings: Hyperparameters, store: FeatureStore
    ) -> None:
        super().__init__(network, settings, _build_optimisers(network, settings))
        self._store = store
        dropout = SeededDropout(generator=self._generator)
        self._dropout = partial(dropout.drop_elements, rate=settings.dropout)

    def make_autocast(self) -> torch.autocast:
        """Return a context that computes in bfloat16 if that is the learner's dtype."""
        is_enabled = self.dtype == torch.bfloat16
        return torch.autocast(self.device.type, torch.bfloat16, enabled=is_enabled)

    def _compute_gradient(self, batch: ClipBatch) -> tuple[float, int]:
        """Backpropagate the loss per label; return the last block's total loss and label count."""
        if not batch.clips:
            return 0.0, 0
        # BaseLearner seeds this generator for each step and rank.
        rng = np.random.default_rng(self._generator.initial_seed())
        strength = self.settings.augment * min(self.step_count / _AUGMENTATION_WARMUP_STEPS, 1)
        features = [
            augment_features(self._store.read_features(clip), frame_count, strength, rng)
            for clip, frame_count in zip(batch.clips, batch.frame_counts, strict=True)
        ]
        with self.make_autocast():
            final_log_probs, intermediate_log_probs = self.network(features, self._dropout)
        final_loss = compute_ctc_loss(final_log_probs, batch, self.network.shape)
        intermediate_loss = compute_ctc_loss(intermediate_log_probs, batch, self.network.shape)
        loss = torch.lerp(final_loss, intermediate_loss, _INTERMEDIATE_LOSS_WEIGHT)
        label_count = sum(len(clip.labels) for clip in batch.clips)
        # The gradients of the processes are summed, so dividing by their number averages them.
        normalised_loss = loss / (max(label_count, 1) * distributed.get_world_size())
        normalised_loss.backward()
        return final_loss.item(), label_count


class CtcTrainer(TrainingLoop[CompactEncoder]):
    """The training loop of a compact model. The two lists of clips are this process's shards."""

    data_name = "speech"

    def __init__(
        self,
        learner: CtcLearner,
        store: FeatureStore,
        alphabet: BpeAlphabet,
        training_clips: list[Clip],
        validation_clips: list[Clip],
    ) -> None:
        super().__init__(learner, uniform_loss=math.log(learner.network.shape.classes))
        self.error_name = "CER" if alphabet.is_unspaced else "WER"
        self._make_autocast = learner.make_autocast
        self._store = store
        self._alphabet = alphabet
        self._training_clips = training_clips
        self._batch_count = self._count_batches(training_clips)
        frame_counts = np.array([clip.frame_count for clip in validation_clips])
        batch_count = self._count_batches(validation_clips)
        batches = batch_by_length(validation_clips, frame_counts, batch_count)
        self._validation_batches = [batch for batch in batches if batch.clips]

    def _count_batches(self, clips: Sequence[Clip]) -> int:
        """Return the steps in a pass over all shards, if a step has `batch_seconds` in total.

        clips is this process's shard. Every process must call this, and gets the same result.
        """
        local_frames = sum(clip.frame_count for clip in clips)
        frame_count, clip_count = distributed.all_reduce_sum(local_frames, len(clips))
        batch_count = frame_count / FRAMES_PER_SECOND / self._settings.batch_seconds
        return max(round(min(batch_count, clip_count)), 1)

    def _make_epoch_batches(self, epoch: int) -> Sequence[ClipBatch]:
        return make_epoch_batches(self._training_clips, self._batch_count, self._settings, epoch)

    def _evaluate_network(self, epochs: float) -> ValidationResult | None:
        """Return the loss per label and the greedy error rate, or None without reference words."""
        network = self._learner.averaged_network
        format_text = self._alphabet.format_for_scoring
        local_loss = 0.0
        local_label_count = 0
        local_pairs = []  # (reference, hypothesis)
        for batch in self._validation_batches:
            with self._make_autocast():
                log_probs, _ = network([self._store.read_features(clip) for clip in batch.clips])
            local_loss += compute_ctc_loss(log_probs, batch, network.shape).item()
            alignments = log_probs.argmax(dim=2).cpu().numpy()
            for clip, alignment in zip(batch.clips, alignments, strict=True):
                local_label_count += len(clip.labels)
                length = network.shape.count_output_frames(clip.frame_count)
                hypothesis = self._alphabet.decode_alignment(alignment[:length])
                local_pairs.append((format_text(clip.text), format_text(hypothesis)))
        pairs = [pair for shard in distributed.gather_objects(local_pairs) for pair in shard]
        references = [reference for reference, _ in pairs]
        hypotheses = [hypothesis for _, hypothesis in pairs]
        if not any(references):
            return None
        loss, label_count = distributed.all_reduce_sum(local_loss, local_label_count)
        return ValidationResult(epochs, loss / max(label_count, 1), wer(references, hypotheses).wer)

    def _format_result(self, result: ValidationResult) -> str:
        if result.error_rate is None:
            return f"loss {result.loss:.3f}"
        return f"{self.error_name} {result.error_rate:.1%}, loss {result.loss:.3f}"


def compute_ctc_loss(log_probs: Tensor, batch: ClipBatch, shape: EncoderShape) -> Tensor:
    """Return the summed CTC loss of log_probs [clips, frames, classes].

    A clip that is too short for its labels, which can occur in validation, contributes 0.
    """
    labels = torch.from_numpy(np.concatenate([clip.labels for clip in batch.clips]))
    input_lengths = [shape.count_output_frames(count) for count in batch.frame_counts]
    return functional.ctc_loss(
        log_probs.transpose(0, 1),
        labels.to(log_probs.device, torch.int64),
        input_lengths=torch.tensor(input_lengths),
        target_lengths=torch.tensor([len(clip.labels) for clip in batch.clips]),
        blank=BLANK,
        reduction="sum",
        zero_infinity=True,
    )


def _build_optimisers(
    network: CompactEncoder, settings: Hyperparameters
) -> list[torch.optim.Optimizer]:
    """Return Muon for the matrices between hidden layers, and AdamW for the other parameters."""
    hidden_matrices = [
        *(parameter for parameter in network.blocks.parameters() if parameter.ndim == 2),
        network.projection.weight,
        *(parameter for parameter in network.convolutions.parameters() if parameter.ndim > 1),
    ]
    muon_parameters = set(hidden_matrices)
    others = [parameter for parameter in network.parameters() if parameter not in muon_parameters]
    other_matrices = [parameter for parameter in others if parameter.ndim > 1]
    vectors = [parameter for parameter in others if parameter.ndim == 1]
    # "peak" is the peak learning rate, from which BaseLearner sets "lr" before each step.
    adam_groups = [
        {"params": other_matrices, "peak": settings.rate, "weight_decay": settings.weight_decay},
        {"params": vectors, "peak": settings.rate, "weight_decay": 0},
    ]
    dtype = select_compute_dtype(network.projection.weight.device)
    return [
        Muon(hidden_matrices, settings.rate, settings.weight_decay, dtype),
        torch.optim.AdamW(adam_groups, betas=_ADAM_BETAS, fused=True),
    ]
