"""Tuned score weights, and the JSON file that stores them."""

import json
import logging
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Literal

from asrlm.lattice.lattice import MAX_MAGNITUDE, WEIGHT_CORRECTION_SCORE, Lattice
from asrlm.lm.bundled import BUNDLED_FILE_NAMES
from asrlm.lm.loading import is_hub_name
from asrlm.rescoring.default_weights import CONTEXT_SCORE, scale_bias_weight
from asrlm.utils.errors import InputError, WarnOnce, add_error_context, check_version
from asrlm.utils.files import PathLike, open_text_writer, read_json
from asrlm.utils.type_checks import PATH_TYPES, check_type, to_list

log = logging.getLogger(__name__)

_FirstPassWeightName = Literal["lm_weight", "internal_lm_scale", "word_bonus"]

_FORMAT_NAME = "asrlm-weights"
_FORMAT_VERSION = 3
# Under version 1, "default" named earlier bundled LMs, and there was no `internal_lm` score.
_FIRST_VERSION_WITH_CURRENT_LMS = 2
_FIRST_VERSION_WITH_RELATIVE_PATHS = 3
_RESERVED_NAMES = (*BUNDLED_FILE_NAMES, "none")  # These LM names are never paths.
# These need no tuned weight.
_OPTIONAL_SCORES = ("bias", CONTEXT_SCORE, "internal_lm", WEIGHT_CORRECTION_SCORE)


@dataclass(frozen=True, eq=False)
class Weights:
    """The weights that `tune` selects. The field names are the keys of the weights file."""

    weights: Mapping[str, float]  # By score name. If it is empty, the defaults apply.
    word_bonus: float = 0.0  # The score added for each word.
    # `lm_weight`, `internal_lm_scale` and `word_bonus` for the `Decoder`. Any can be absent.
    first_pass: Mapping[str, float] = field(default_factory=dict)
    # The models that the weights were tuned with, as values for the options of the same names.
    lm: str | None = None
    old_lm: str | None = None
    rescore: Sequence[str] | None = None
    model: str | None = None  # The acoustic model.

    def __post_init__(self) -> None:
        if self.rescore is not None:
            to_list(self.rescore, PATH_TYPES, "rescore")

    @cached_property
    def _warn_once(self) -> WarnOnce:
        return WarnOnce()

    def warn_of_other_model(self, model: str | None) -> None:
        """Log a notice if the weights were tuned for another acoustic model than `model`.

        Only the last components of the names are compared, since a model's directory can move.
        """
        if self.model and model and Path(self.model).name != Path(model).name:
            self._warn_once(
                f"The weights were tuned for the acoustic model {self.model}, not {model}; "
                "use that model, or run `asrlm tune` again"
            )

    def list_missing_scores(self, score_names: Collection[str]) -> list[str]:
        """Return the names of the scores that these weights need and `score_names` lacks."""
        available_names = (*score_names, CONTEXT_SCORE)
        return [
            name for name, weight in self.weights.items() if weight and name not in available_names
        ]

    def select_weights(
        self, score_names: Collection[str], previous_weights: Mapping[str, float]
    ) -> dict[str, float]:
        """Return the tuned weight of each named score, or raise InputError if the scores differ.

        `bias`, the hotword score, is not tuned. Its weight in `previous_weights`, those that the
        lattice had, grows in proportion to any increase in the total LM weight. `context` keeps its
        previous weight unless it was tuned, and any other untuned score has the weight 0.
        """
        has_untuned_score = bool(set(score_names) - {*self.weights, *_OPTIONAL_SCORES})
        if self.list_missing_scores(score_names) or has_untuned_score:
            raise InputError(
                f"the weights are for the scores {', '.join(self.weights)}, but the lattice has "
                f"{', '.join(score_names)}; use the models that were tuned, or tune again"
            )
        weights = {name: self.weights.get(name, 0.0) for name in score_names}
        if CONTEXT_SCORE in weights and CONTEXT_SCORE not in self.weights:
            weights[CONTEXT_SCORE] = previous_weights[CONTEXT_SCORE]
        return scale_bias_weight(weights, previous_weights)

    def apply(self, lattice: Lattice) -> Lattice:
        """Return the lattice under these weights. It must have all the tuned scores already."""
        self.warn_of_other_model(lattice.model)
        if not self.weights:
            return lattice
        weights = self.select_weights(lattice.weights, lattice.weights)
        return replace(lattice, weights=weights, word_bonus=self.word_bonus)

    def save(self, path: PathLike) -> None:
        """Write the weights as JSON, without the fields that are unset.

        The paths of LMs are written relative to the file, so that it can be moved with them.
        """
        stored = self._map_lm_names(partial(_make_relative, weights_path=path))
        fields = {name: value for name, value in asdict(stored).items() if value not in (None, {})}
        document = {"format": _FORMAT_NAME, "version": _FORMAT_VERSION, "weights": {}, **fields}
        with open_text_writer(path) as write:
            write(json.dumps(document, indent=2) + "\n")

    @classmethod
    def load(cls, path: PathLike) -> "Weights":
        """Return the weights in a file that `save` wrote, or raise InputError if it is invalid."""
        document = read_json(path)
        with add_error_context(path):
            if not isinstance(document, dict) or document.pop("format", None) != _FORMAT_NAME:
                raise InputError("not a weights file; `asrlm tune` writes one")
            version = document.pop("version", None)
            check_version(version, _FORMAT_VERSION)
            _validate_fields(document)
        weights = cls(**document)
        lm_names = [weights.lm, *(weights.rescore or ())]
        if version < _FIRST_VERSION_WITH_CURRENT_LMS and not BUNDLED_FILE_NAMES.keys().isdisjoint(
            lm_names
        ):
            log.warning("%s was tuned for earlier bundled LMs; run `asrlm tune` again", path)
        return weights._map_lm_names(partial(_resolve_name, weights_path=path, version=version))

    def _map_lm_names(self, function: Callable[[str], str]) -> "Weights":
        """Return the weights with `function` applied to each LM name that may be a path."""

        def convert_name(name: str) -> str:
            return name if name in _RESERVED_NAMES else function(os.fspath(name))

        return replace(
            self,
            lm=self.lm and convert_name(self.lm),
            old_lm=self.old_lm and convert_name(self.old_lm),
            rescore=self.rescore and list(map(convert_name, self.rescore)),
        )


def _make_relative(name: str, weights_path: PathLike) -> str:
    """Return an LM's name as a weights file stores it.

    A path stays absolute if only the root or the home directory holds both files. Such an LM, like
    one in a download cache, does not move with the weights.
    """
    if not os.path.exists(name) and is_hub_name(name):
        return name
    lm_path = Path(os.path.abspath(name))
    directory = Path(os.path.abspath(weights_path)).parent
    if lm_path.is_relative_to(directory) and not os.path.islink(weights_path):
        return lm_path.relative_to(directory).as_posix()
    # ".." leads out of a symbolic link's target, so it must start from the real directory.
    directory = Path(os.path.realpath(weights_path)).parent
    lm_path = Path(os.path.realpath(lm_path.parent), lm_path.name)
    ancestor = next(filter(directory.is_relative_to, lm_path.parents), None)
    if ancestor in (None, Path(lm_path.anchor), Path(os.path.realpath(os.path.expanduser("~")))):
        return str(lm_path)
    return Path(os.path.relpath(lm_path, directory)).as_posix()


def _resolve_name(name: str, weights_path: PathLike, version: int) -> str:
    """Return the LM that a weights file names, as a hub name or a path that is valid here."""
    directory = os.path.dirname(os.path.realpath(weights_path))
    path = os.path.normpath(os.path.join(directory, name))
    if version >= _FIRST_VERSION_WITH_RELATIVE_PATHS:
        return name if not os.path.exists(path) and is_hub_name(name) else path
    # Earlier versions have absolute paths, or paths that are relative to the working directory.
    if os.path.exists(name):
        return name
    if os.path.isabs(name):
        path = os.path.join(directory, os.path.basename(name))
    if not os.path.exists(path):
        return name
    log.warning("%s names %s, which does not exist; using %s", weights_path, name, path)
    return path


def _validate_fields(fields: Mapping[str, object]) -> None:
    """Raise InputError, with the JSON path of the value, unless fields are valid for `Weights`.

    The converted values are discarded, so that a weight written as 1 is not output as 1.0.
    """
    import msgspec  # Not needed at start-up.

    number = Annotated[float, msgspec.Meta(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)] | bool
    schema = msgspec.defstruct(
        "WeightsFile",
        [
            ("weights", dict[str, number]),
            ("word_bonus", number, 0.0),
            ("first_pass", dict[_FirstPassWeightName, number], {}),
            ("lm", str | None, None),
            ("old_lm", str | None, None),
            ("rescore", list[str] | None, None),
            ("model", str | None, None),
        ],
        forbid_unknown_fields=True,
    )
    try:
        msgspec.convert(fields, schema)
    except msgspec.ValidationError as error:
        # In messages, backticks mark parameters, which the command line rewrites as flags.
        cause = " ".join(str(error).replace("`", '"').split())
        raise InputError(f"invalid weights file: {cause}") from None


def resolve_weights(source: Weights | PathLike | None) -> Weights | None:
    """Return the weights in the file if source is a path, and otherwise source itself."""
    if source is None or isinstance(source, Weights):
        return source
    check_type(source, (Weights, *PATH_TYPES), "weights")
    return Weights.load(source)
