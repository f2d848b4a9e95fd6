"""The trials of a hyperparameter search.

The first trial is `train_network` with its defaults, so the result is never worse than that on the
validation text. Optuna's tree-structured Parzen estimator proposes the others, and a trial is
pruned once it is worse than the median of the earlier ones at the same fraction of its run.

Each proposal depends only on the seed and on the finished trials, which the checkpoint holds. A
resumed search therefore proposes the interrupted trial again, and that has a checkpoint of its own.
"""

import logging
import math
import time
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import optuna

from asrlm.lm.neural.architecture import LMArchitecture
from asrlm.lm.neural.defaults import resolve_architecture
from asrlm.lm.neural.initialisation import initialise_weights
from asrlm.lm.neural.model import NeuralLM
from asrlm.lm.neural.network import LMNetwork
from asrlm.lm.neural.options import NetworkOptions, OptionValues
from asrlm.lm.neural.search_space import build_search_space, fit_hidden_size
from asrlm.lm.neural.training import choose_hyperparameters, train_network
from asrlm.lm.neural.weights import NeuralLMWeights
from asrlm.text.corpus import Corpus
from asrlm.training.checkpoint import Checkpoint
from asrlm.training.history import History, ValidationResult
from asrlm.training.loop import VALIDATION_INTERVAL
from asrlm.training.optimisation import build_with_seed
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike

log = logging.getLogger(__name__)

_RANDOM_TRIAL_COUNT = 5  # The estimator needs this many results to start from.
_UNPRUNED_TRIAL_COUNT = 3
_FIRST_PRUNING_STEP = 3  # In validation intervals. Earlier, little dropout always looks best.
# A trial's time budget, as multiples of the duration of the first trial.
_MIN_TRIAL_RATIO, _MAX_TRIAL_RATIO = 0.5, 3
_IMPORTANCE_QUANTILE = 0.3  # A setting matters if its values differ among this best fraction.


class SearchTrial(NamedTuple):
    """One training run of a search."""

    values: OptionValues  # The hyperparameters that the search set.
    losses: dict[int, float]  # The validation loss in nats per word, by validation interval.
    loss: float | None  # That of the best validation, or None if it was pruned or failed.
    seconds: float


@dataclass(frozen=True)
class SearchResult:
    """The result of `search_network`."""

    lm: NeuralLM  # The model of the best trial.
    options: NetworkOptions  # The options that train it.
    trials: list[SearchTrial]  # In order. The first has the defaults.
    # The fractions of the variation between trials that each hyperparameter accounts for, in
    # descending order. It is empty if too few trials have finished.
    importances: dict[str, float]


class HyperparameterSearch:
    """The trials so far, and the best network among them."""

    def __init__(
        self,
        corpus: Corpus,
        dev: Corpus,
        options: NetworkOptions,
        parameters: int | None,
        checkpoint_path: PathLike | None,
    ) -> None:
        self._corpus, self._dev = corpus, dev
        self._options = options
        self._parameters = parameters
        explicit = resolve_architecture(options, None)
        self._defaults = choose_hyperparameters(corpus, explicit)
        self._best_weights = initialise_weights(corpus, self._defaults)
        self._default_architecture = self._best_weights.architecture
        fixed_names = set(explicit)
        if parameters is not None:
            fixed_names.add("hidden")
            self._defaults = choose_hyperparameters(corpus, explicit | self._fit_size({}))
        self._space = build_search_space(self._defaults, fixed_names)
        self._trials: list[SearchTrial] = []
        text_checksum = zlib.crc32(dev.tokens.data, zlib.crc32(corpus.tokens.data))
        identity = {"text": text_checksum, **asdict(options), "parameters": parameters}
        self._checkpoint = Checkpoint(checkpoint_path, identity)

    def run(self) -> SearchResult:
        """Run trials until the budget is spent."""
        if self._checkpoint.exists():
            self._load_checkpoint()
        with _limit_logging():
            while trial_seconds := self._get_next_trial_budget():
                self._run_trial(trial_seconds)
            importances = self._compute_importances()
        best_options = replace(self._options, minutes=None, **self._find_best_trial().values)
        lm = NeuralLM(self._best_weights)
        return SearchResult(lm, best_options, self._trials, importances)

    def _get_next_trial_budget(self) -> float:
        """Return the seconds that the next trial can take, or 0 if the search is over."""
        budget_seconds = 60 * self._defaults.minutes
        if not self._trials:
            return budget_seconds
        remaining_seconds = budget_seconds - sum(trial.seconds for trial in self._trials)
        default_seconds = self._trials[0].seconds
        if not self._space or remaining_seconds < _MIN_TRIAL_RATIO * default_seconds:
            return 0
        return min(remaining_seconds, _MAX_TRIAL_RATIO * default_seconds)

    def _run_trial(self, budget_seconds: float) -> None:
        start_time = time.monotonic()
        study = self._build_study()
        if not self._trials:
            study.enqueue_trial({name: getattr(self._defaults, name) for name in self._space})
        proposal = study.ask(self._space)
        values, losses, history = dict(proposal.params), dict[int, float](), History()
        trial_path = self._checkpoint.path and f"{self._checkpoint.path}.{len(self._trials)}"

        def report_validation(progress: float, result: ValidationResult) -> None:
            step = int(progress / VALIDATION_INTERVAL)
            if step not in losses:
                losses[step] = result.loss
                proposal.report(result.loss, step)
                if progress < 1 and proposal.should_prune():
                    raise optuna.TrialPruned

        loss = None
        try:
            values |= self._fit_size(values)
            lm = train_network(
                self._corpus,
                replace(self._options, minutes=budget_seconds / 60, **values),
                dev=self._dev,
                checkpoint=trial_path,
                history=history,
                on_validation=report_validation,
            )
            loss = history.best.loss
            outcome = f"held-out perplexity {math.exp(loss):.1f}"
        except optuna.TrialPruned:
            outcome = "pruned"
        except InputError as error:  # Such as divergence.
            if not self._trials:
                raise
            outcome = f"failed: {error}"
        trial = SearchTrial(values, losses, loss, time.monotonic() - start_time)
        self._trials.append(trial)
        if trial is self._find_best_trial():
            self._best_weights = lm.weights
            outcome += ", the best so far"
        log.info("Trial %d: %s", len(self._trials), outcome)
        self._save_checkpoint()
        Checkpoint(trial_path, {}).delete()

    def _fit_size(self, values: OptionValues) -> OptionValues:
        """Return the `hidden` that goes with `values`, if the number of parameters is fixed."""
        if self._parameters is None:
            return {}
        hidden = fit_hidden_size(self._default_architecture, values, self._parameters)
        if not hidden:
            raise InputError(
                f"`parameters={self._parameters}` is too few for the embeddings alone; "
                "raise it, or lower `embedding` or `shortlist`"
            )
        return {"hidden": hidden}

    def _find_best_trial(self) -> SearchTrial:
        return min(self._trials, key=lambda trial: math.inf if trial.loss is None else trial.loss)

    def _build_study(self) -> optuna.Study:
        """Return a study of the finished trials. A failed one counts as pruned."""
        seed = (self._options.seed + len(self._trials)) % 2**32
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIAL_COUNT, seed=seed),
            pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIAL_COUNT, _FIRST_PRUNING_STEP),
        )
        states = optuna.trial.TrialState
        study.add_trials(
            optuna.trial.create_trial(
                state=states.PRUNED if trial.loss is None else states.COMPLETE,
                value=trial.loss,
                params={name: trial.values[name] for name in self._space},
                distributions=self._space,
                intermediate_values=trial.losses,
            )
            for trial in self._trials
        )
        return study

    def _compute_importances(self) -> dict[str, float]:
        if sum(trial.loss is not None for trial in self._trials) < _RANDOM_TRIAL_COUNT:
            return {}
        with warnings.catch_warnings(action="ignore"):  # Optuna 4 calls it experimental.
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(
                target_quantile=_IMPORTANCE_QUANTILE
            )
            return optuna.importance.get_param_importances(self._build_study(), evaluator=evaluator)

    def _save_checkpoint(self) -> None:
        if self._checkpoint.path:
            state = {
                "trials": [tuple(trial) for trial in self._trials],
                "architecture": asdict(self._best_weights.architecture),
                "best": self._best_weights.network.state_dict(),
            }
            self._checkpoint.write(state)

    def _load_checkpoint(self) -> None:
        with self._checkpoint.open_state() as state:
            self._trials = [SearchTrial(*fields) for fields in state["trials"]]
            network = build_with_seed(lambda: LMNetwork(LMArchitecture(**state["architecture"])), 0)
            network.load_state_dict(state["best"])
        vocabulary, unigram = self._best_weights.vocabulary, self._best_weights.unigram
        self._best_weights = NeuralLMWeights(network.requires_grad_(False), vocabulary, unigram)
        log.info("Resuming from %s after trial %d", self._checkpoint.path, len(self._trials))


@contextmanager
def _limit_logging() -> Iterator[None]:
    """Hide the progress messages of Optuna and of each training run."""
    names = ("optuna", "asrlm.training.loop", "asrlm.lm.neural.training")
    previous_levels = {name: logging.getLogger(name).level for name in names}
    for name in names:
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        yield
    finally:
        for name, level in previous_levels.items():
            logging.getLogger(name).setLevel(level)
