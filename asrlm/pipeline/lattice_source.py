"""Stored lattices and N-best lists as the input of a pipeline."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeVar

from asrlm.lattice.formats.common import LatticeOrError
from asrlm.lattice.inputs import list_indirect_files, list_lattice_files
from asrlm.lattice.lattice import Lattice
from asrlm.lattice.reading import LatticeReader
from asrlm.pipeline.config import LatticeInputOptions
from asrlm.text.normalisation import to_field
from asrlm.utils.errors import ErrorCollector, InputError, add_error_context

if TYPE_CHECKING:
    from asrlm.rescoring.weights import Weights

_Result = TypeVar("_Result")


class LatticeSource:
    """Reads lattices lazily, once. A bad lattice is reported to `errors` and skipped."""

    def __init__(
        self,
        paths: Sequence[str],
        options: LatticeInputOptions,
        *,
        selected_ids: Sequence[str] = (),
        tuned_weights: "Weights | None" = None,
        weights: Mapping[str, float] | None = None,
        temperature: float | None = None,
    ) -> None:
        """`paths` are files or directories. With `selected_ids`, other lattices are ignored.

        `tuned_weights` replace the weights of each lattice. The LM weight and word bonus of
        `options`, `weights` by score name, and `temperature` override both.
        """
        self._tuned_weights = tuned_weights
        self._weights = weights or {}
        self._temperature = temperature
        # Whether the caller will output times, so that absent or approximate ones need a warning.
        self.shows_times = False
        self._inputs = list_lattice_files(paths)
        self._selected_ids = set(map(to_field, selected_ids))
        self.reader = LatticeReader(**asdict(options))
        self.errors = ErrorCollector()
        self._items = self._select_items(self.reader.read(self._inputs))
        self.references: Mapping[str, str] | None = None

    @cached_property
    def input_paths(self) -> list[str]:
        """Every file that is read, which no output may replace."""
        auxiliary_paths = self.reader.words, *self.reader.cost_files.values()
        paths = [*self._inputs, *list_indirect_files(self._inputs), *auxiliary_paths]
        return [os.fspath(path) for path in paths if path]

    def set_references(self, references: Mapping[str, str] | None) -> Mapping[str, str] | None:
        """Require a reference for every lattice, and return those of the selected ids.

        Call it before reading: NeMo's lists have no ids, and take those of the references.
        """
        self.reader.ids = list(references or ())
        if references and self._selected_ids:
            references = {
                utterance_id: text
                for utterance_id, text in references.items()
                if to_field(utterance_id) in self._selected_ids
            }
        self.references = references
        return references

    def peek_count(self) -> int | None:
        """Return 1 if the inputs hold exactly one lattice, good or bad, and otherwise None."""
        head = list(islice(self._items, 2))
        self._items = chain(head, self._items)
        return 1 if len(head) == 1 else None

    def iter_lattices(self, *, require_unique_ids: bool = False) -> Iterator[Lattice]:
        """Yield the valid lattices. With references, ids must be unique too."""
        seen_ids: set[str] = set()

        def validate_item(item: LatticeOrError) -> Lattice:
            if isinstance(item, InputError):
                raise item
            lattice = self._match_reference_id(item)
            if require_unique_ids or self.references is not None:
                if lattice.id in seen_ids:
                    raise InputError(f"the id {lattice.id} is in the inputs more than once")
                seen_ids.add(lattice.id)
            if self.shows_times:
                self._warn_if_times_are_unreliable(lattice)
            if not (self._tuned_weights or self._weights) and self._temperature is None:
                return lattice
            with add_error_context(lattice.id):
                lattice = self._apply_tuned_weights(lattice)
                return lattice.reweighted(temperature=self._temperature, **self._weights)

        items = self._check_first_lattice(self._items) if self._tuned_weights else self._items
        yield from self.errors.map_skipping_errors(validate_item, items)

    def map_lattices(self, function: Callable[[Lattice], _Result]) -> Iterator[_Result]:
        """Yield function(lattice) for each valid lattice, skipping those for which it fails."""

        def apply_function(lattice: Lattice) -> _Result:
            with add_error_context(lattice.id):
                return function(lattice)

        return self.errors.map_skipping_errors(apply_function, self.iter_lattices())

    def _check_first_lattice(self, items: Iterator[LatticeOrError]) -> Iterator[LatticeOrError]:
        """Yield the items, or raise InputError if the tuned weights do not fit the first lattice.

        The other lattices would then most likely fail too, each with the same message.
        """
        for item in items:
            if isinstance(item, Lattice):
                with add_error_context(item.id):
                    self._apply_tuned_weights(item)
                yield item
                break
            yield item
        yield from items

    def _apply_tuned_weights(self, lattice: Lattice) -> Lattice:
        if not self._tuned_weights:
            return lattice
        if missing_names := self._tuned_weights.list_missing_scores(lattice.weights):
            raise InputError(
                f"the lattice lacks scores that `weights` needs: {', '.join(missing_names)} "
                f"(it has {', '.join(lattice.weights)}); add them with `asrlm rescore`, giving it "
                "the same file"
            )
        lattice = self._tuned_weights.apply(lattice)
        return lattice.reweighted(
            lm_weight=self.reader.lm_weight, word_bonus=self.reader.word_bonus
        )

    def _warn_if_times_are_unreliable(self, lattice: Lattice) -> None:
        reader = self.reader
        if not lattice.arcs.times.any():
            if lattice.arcs.word.any():
                reader.warn_once("Some lattices have no times; their words are all shown at 0")
        elif lattice.alignments:
            frame_length = f" of {reader.frame_shift:g} s" if reader.format == "kaldi" else ""
            reader.warn_once(
                f"Times come from counting frames{frame_length} (`frame_shift`), and are "
                "approximate unless the lattices went through lattice-align-words"
            )

    def _select_items(self, items: Iterable[LatticeOrError]) -> Iterator[LatticeOrError]:
        missing_ids = set(self._selected_ids)
        for item in items:
            if isinstance(item, InputError) or not self._selected_ids:
                yield item
            elif to_field(item.id) in self._selected_ids:
                missing_ids.discard(to_field(item.id))
                yield item
        for utterance_id in sorted(missing_ids):
            yield InputError(f"no lattice has the id {utterance_id}")

    def _match_reference_id(self, lattice: Lattice) -> Lattice:
        """An id with white space also matches a reference's id with underscores in its place."""
        if self.references is None or lattice.id in self.references:
            return lattice
        field_id = to_field(lattice.id)
        if field_id not in self.references:
            raise InputError(f"there is no reference for {field_id}")
        return replace(lattice, id=field_id)
