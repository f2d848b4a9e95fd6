"""The training loop: learning-rate schedule, validation, early stopping and checkpoints.

A run is limited both by `epochs` and by `minutes`. Its progress is the larger of the two fractions
consumed, so the schedule is complete when the run reaches either limit.
"""

import logging
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from statistics import fmean
from typing import Generic

from asrlm.runtime.device import disable_malloc_trimming
from asrlm.training import distributed
from asrlm.training.checkpoint import Checkpoint, StateDict
from asrlm.training.history import History, ValidationResult
from asrlm.training.optimisation import BaseLearner, ModuleT, TrainingBatch
from asrlm.utils.errors import InputError
from asrlm.utils.progress import ProgressBar

log = logging.getLogger(__name__)

# Checkpoints and validations occur at these intervals, and also after each epoch.
_CHECKPOINT_SECONDS = 60
VALIDATION_INTERVAL = 0.125  # A fraction of the run.

_MAX_WARMUP_STEPS = 100
_WARMUP_DIVISOR = 10  # The warm-up takes at most a tenth of the run.
_DECAY_FRACTION = 0.8  # The learning rate falls to 0 over this final fraction of the run.

_LOSS_WINDOW_STEPS = 50  # The progress bar and the divergence test use this moving average.
# Training has diverged at this many times the first loss or a uniform model's, whichever is larger.
_DIVERGENCE_FACTOR = 3

_MAX_CURVE_POINTS = 100
_MIN_STEPS_PER_CURVE_POINT = 8
_PROGRESS_BAR_TOTAL = 1000


@dataclass
class _LoopState:
    """The position of a run, which a checkpoint stores."""

    epoch: int = 0  # The index of the current epoch.
    batch_index: int = 0  # The index in that epoch of the next batch.
    fractional_epochs: float = 0.0  # The epochs so far, including part of the current one.
    elapsed_seconds: float = 0.0  # The training time so far, averaged over the processes.
    progress: float = 0.0  # The progress of the run. Training ends when it reaches 1.
    last_validation_progress: float = 0.0  # The progress at the latest validation.
    validations_since_best: int = 0  # Only validations of averaged weights are counted.
    divergence_threshold: float = 0.0  # A training loss, or 0 before the first step.
    pending_losses: list[float] = field(default_factory=list)  # Since the last curve point.

    def to_state_dict(self) -> StateDict:
        """Return the fields under their keys in the checkpoint format."""
        return {
            "epoch": self.epoch,
            "batch": self.batch_index,
            "passes": self.fractional_epochs,
            "seconds": self.elapsed_seconds,
            "done": self.progress,
            "checked": self.last_validation_progress,
            "stale": self.validations_since_best,
            "hopeless": self.divergence_threshold,
            "unplotted": self.pending_losses,
        }

    @classmethod
    def from_state_dict(cls, state: StateDict) -> "_LoopState":
        """Return the state that `to_state_dict` stored."""
        return cls(
            epoch=state["epoch"],
            batch_index=state["batch"],
            fractional_epochs=state["passes"],
            elapsed_seconds=state["seconds"],
            progress=state["done"],
            last_validation_progress=state["checked"],
            validations_since_best=state["stale"],
            divergence_threshold=state["hopeless"],
            pending_losses=state["unplotted"],
        )


class TrainingLoop(ABC, Generic[ModuleT]):
    """Trains a learner's network. A subclass supplies the batches and the validation.

    The learner takes the optimiser steps and keeps a running average of the weights, the "averaged
    network", which is what is validated and returned.

    Distributed processes stay in lockstep, because every decision depends only on all-reduced
    values. `uniform_loss` is the training loss of a network whose output is uniform.
    """

    data_name = "data"  # The name of the training data in messages, such as "text" or "speech".

    def __init__(self, learner: BaseLearner[ModuleT], uniform_loss: float) -> None:
        self._learner = learner
        self._settings = learner.settings
        self._uniform_loss = uniform_loss
        self._loop_state = _LoopState()
        self._best_weights = deepcopy(learner.network.state_dict())
        self._recent_losses: deque[float] = deque(maxlen=_LOSS_WINDOW_STEPS)

    @abstractmethod
    def _make_epoch_batches(self, epoch: int) -> Sequence[TrainingBatch]:
        """Return an epoch's batches: deterministic, and equally many in every process."""

    @abstractmethod
    def _evaluate_network(self, epochs: float, /) -> ValidationResult | None:
        """Evaluate the averaged network, or return None if there is no validation set."""

    @abstractmethod
    def _format_result(self, result: ValidationResult, /) -> str:
        """Return a result as text for the log, such as "perplexity 141.2"."""

    def _convert_loss(self, loss: float) -> float:
        """Convert a training loss to the units of ValidationResult.loss."""
        return loss

    def run(self, checkpoint: Checkpoint, history: History, *, progress: bool) -> ModuleT:
        """Train, resuming from checkpoint if it exists, and return the best validated network.

        history is cleared and then filled in. `progress` enables the progress bar.
        """
        self._checkpoint = checkpoint
        self._history = history
        history.training, history.validations = [], []
        disable_malloc_trimming()
        if checkpoint.exists():
            self._load_checkpoint()
        self._start_time = time.monotonic() - self._loop_state.elapsed_seconds
        self._last_checkpoint_seconds = self._loop_state.elapsed_seconds
        if not history.validations and (initial_result := self._evaluate_network(0)):
            history.validations.append(initial_result)
        with ProgressBar(
            "Training",
            _PROGRESS_BAR_TOTAL,
            completed=_PROGRESS_BAR_TOTAL * self._loop_state.progress,
            should_show=progress and distributed.is_main_process(),
        ) as progress_bar:
            while self._loop_state.progress < 1:
                self._run_epoch(progress_bar)
        return self._load_best_weights()

    def _run_epoch(self, progress_bar: ProgressBar) -> None:
        """Train on the remaining batches of the current epoch, or until the run ends."""
        state = self._loop_state
        batches = self._make_epoch_batches(state.epoch)
        for batch in batches[state.batch_index :]:
            rate_factor = self._compute_rate_factor(len(batches) * self._settings.epochs)
            self._learner.progress = state.progress
            loss = self._learner.train_step(batch, rate_factor)
            self._record_loss(loss)
            mean_loss = fmean(self._recent_losses)
            if not mean_loss < state.divergence_threshold:  # NaN is a divergence too.
                self._handle_divergence()
                break
            self._advance_position(len(batches), loss)
            running_result = ValidationResult(
                state.fractional_epochs, self._convert_loss(mean_loss)
            )
            progress_bar.update(
                _PROGRESS_BAR_TOTAL * state.progress, self._format_result(running_result)
            )
            is_epoch_end = state.batch_index == 0
            next_validation = min(state.last_validation_progress + VALIDATION_INTERVAL, 1)
            if is_epoch_end or state.progress >= next_validation:
                self._run_validation()
            if state.progress >= 1:
                break
            next_checkpoint_seconds = self._last_checkpoint_seconds + _CHECKPOINT_SECONDS
            if is_epoch_end or state.elapsed_seconds >= next_checkpoint_seconds:
                self._save_checkpoint()

    def _compute_rate_factor(self, total_steps: int, /) -> float:
        """Return the fraction of the peak learning rate: linear warm-up, constant, linear decay."""
        warmup_steps = min(_MAX_WARMUP_STEPS, total_steps / _WARMUP_DIVISOR)
        # The second term ends the warm-up in time if `minutes` stops the run before total_steps.
        warmup = max(
            (self._learner.step_count + 1) / warmup_steps,
            _WARMUP_DIVISOR * self._loop_state.progress,
        )
        decay = (1 - self._loop_state.progress) / _DECAY_FRACTION
        return min(warmup, 1, decay)

    def _record_loss(self, loss: float) -> None:
        """Add a loss to the moving average. The first one sets the divergence threshold."""
        self._recent_losses.append(loss)
        if not self._loop_state.divergence_threshold:
            self._loop_state.divergence_threshold = _DIVERGENCE_FACTOR * max(
                loss, self._uniform_loss
            )

    def _advance_position(self, batch_count: int, loss: float) -> None:
        """Count a completed step, and add a point to the training curve if one is due."""
        state = self._loop_state
        previous_progress = state.progress
        completed_steps = state.epoch * batch_count + state.batch_index + 1
        state.epoch, state.batch_index = divmod(completed_steps, batch_count)
        state.fractional_epochs = state.epoch + state.batch_index / batch_count
        (total_seconds,) = distributed.all_reduce_sum(time.monotonic() - self._start_time)
        state.elapsed_seconds = total_seconds / distributed.get_world_size()
        state.progress = max(
            state.fractional_epochs / self._settings.epochs,
            state.elapsed_seconds / (60 * self._settings.minutes),
        )
        state.pending_losses.append(loss)
        # A point is due whenever the progress crosses a multiple of 1 / _MAX_CURVE_POINTS.
        is_due = int(_MAX_CURVE_POINTS * state.progress) > int(
            _MAX_CURVE_POINTS * previous_progress
        )
        has_enough_steps = len(state.pending_losses) >= min(_MIN_STEPS_PER_CURVE_POINT, batch_count)
        if state.progress >= 1 or (is_due and has_enough_steps):
            mean_loss = self._convert_loss(fmean(state.pending_losses))
            self._history.training.append((state.fractional_epochs, mean_loss))
            state.pending_losses.clear()

    def _run_validation(self) -> None:
        """Validate the averaged weights, keep them if they are the best, and stop early if due.

        Without a validation set, the latest weights count as the best.
        """
        state, learner = self._loop_state, self._learner
        state.last_validation_progress = state.progress
        learner.update_average()
        result = self._evaluate_network(state.fractional_epochs)
        if result:
            log.info(
                "Epoch %.3g: held-out %s", state.fractional_epochs, self._format_result(result)
            )
            self._history.validations.append(result)
            if learner.is_averaging:
                state.validations_since_best += 1
        if not result or result is self._history.best:
            self._best_weights = deepcopy(learner.averaged_network.state_dict())
            state.validations_since_best = 0
        # `patience` is the limit on validations without improvement; 0 disables early stopping.
        if state.progress < 1 and 0 < self._settings.patience <= state.validations_since_best:
            log.info(
                "Stopping early, after %d validations without improvement",
                state.validations_since_best,
            )
            state.progress = 1

    def _handle_divergence(self) -> None:
        """End the run with the best weights so far, or raise InputError if there are none."""
        cause = f"training diverged at step {self._learner.step_count:,}"
        advice = f"try a `rate` below {self._settings.rate:g}"
        if not self._history.has_improved:
            # Resuming would diverge again, and the checkpoint would reject a different rate.
            self._checkpoint.delete()
            raise InputError(f"{cause}; {advice}")
        log.warning("The %s, so the best earlier weights are kept; %s", cause, advice)
        self._loop_state.progress = 1

    def _load_best_weights(self) -> ModuleT:
        """Return the averaged network, set to the weights of the best validation."""
        if self._history.has_improved:
            log.info(
                "Keeping the weights with held-out %s", self._format_result(self._history.best)
            )
        elif self._history.validations:
            log.warning(
                "Training did not improve on the held-out %s; the initial weights are kept",
                self.data_name,
            )
        self._learner.averaged_network.load_state_dict(self._best_weights)
        return self._learner.averaged_network

    def _save_checkpoint(self) -> None:
        self._last_checkpoint_seconds = self._loop_state.elapsed_seconds
        if self._checkpoint.path:
            validations = [tuple(result) for result in self._history.validations]
            state = {
                "at": self._loop_state.to_state_dict(),
                "best": self._best_weights,
                "curves": (self._history.training, validations),
                "learner": self._learner.get_state_dict(),
            }
            self._checkpoint.write(state)

    def _load_checkpoint(self) -> None:
        with self._checkpoint.open_state() as state:
            self._loop_state = _LoopState.from_state_dict(state["at"])
            self._best_weights = state["best"]
            self._history.training, validations = state["curves"]
            self._history.validations = [ValidationResult(*fields) for fields in validations]
            self._learner.load_state_dict(state["learner"])
        log.info("Resuming from %s at %d%%", self._checkpoint.path, 100 * self._loop_state.progress)
