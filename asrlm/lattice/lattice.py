"""The word lattice: an acyclic word graph with named scores, and the operations on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Unpack

import numpy as np

from asrlm.data.ctm import format_ctm_words
from asrlm.data.display_forms import DisplayForms
from asrlm.data.transcript import Transcript, TranscriptDetails, Word
from asrlm.data.utterance import SpanOrigin
from asrlm.lattice import paths
from asrlm.lattice.arcs import Alignments, Arcs
from asrlm.lattice.confidence import compute_confidences
from asrlm.lattice.confusion import ConfusionNetwork, build_confusion_arcs
from asrlm.lattice.nbest import find_nbest_paths
from asrlm.lattice.oracle import find_oracle_path
from asrlm.lattice.paths import EPSILON
from asrlm.lattice.svg import render_svg
from asrlm.lattice.topology import sort_and_connect
from asrlm.lattice.variants import assign_variant_ids, sum_prefix_posteriors
from asrlm.text.normalisation import make_variant_key, normalise_for_scoring
from asrlm.text.scoring import load_scoring_rules
from asrlm.text.verbalisation.readings import count_spoken_words
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.type_checks import check_text

if TYPE_CHECKING:
    from asrlm.rescoring.rescorer import BackoffSource, RescorerArguments

MAX_MAGNITUDE = 1e30  # The limit on any score, time or weight, so that no sum overflows.
MIN_TEMPERATURE = 1 / MAX_MAGNITUDE

# Source node, target node, word, start time, end time, and one score for each weight.
ArcTuple = tuple[int, int, str, float, float, *tuple[float, ...]]

# In a concatenation of lattices whose weights differ, this score restores each arc's own total.
WEIGHT_CORRECTION_SCORE = "weight_correction"

# No LM weight applies to these.
_NON_LM_SCORES = ("acoustic", "pronunciation", "bias", "context", WEIGHT_CORRECTION_SCORE)
_MAX_NBEST_OVERSAMPLING = 64  # Paths searched for each one requested, to find distinct texts.
_BEAM_TOLERANCE = 1e-7  # Absorbs rounding error in the extra costs.


def check_weights(*weights: float | None) -> None:
    """Raise InputError if a weight is NaN or exceeds MAX_MAGNITUDE. None is accepted."""
    for weight in weights:
        if isinstance(weight, Sequence) or not abs(weight or 0) <= MAX_MAGNITUDE:
            raise InputError(f"weights must be finite numbers, got {weight!r}")


@dataclass(frozen=True, eq=False, repr=False)
class Lattice:
    """An immutable acyclic graph of word hypotheses.

    Node 0 is the start and the last node is the only final node: the final weights of other
    toolkits become epsilon arcs to it. Arcs are sorted by source and lead to higher nodes, and each
    lies on a complete path. `Lattice.from_arcs` brings any graph into this form.

    An arc's total score is the weighted sum of its named scores, plus `word_bonus` for each
    word. Scores are natural logs, and higher is better. Besides one for each neural LM, the usual
    names are `acoustic`, `ngram`, `spelling` (an OOV word's letters under a character n-gram),
    `internal_lm` (every word's letters, with a negative weight), `bias` (the hotword bonus) and,
    from other toolkits, `graph` (their LM) and `pronunciation`.
    """

    words: Sequence[str]  # The vocabulary that `arcs.word` indexes. words[EPSILON] is "".
    arcs: Arcs
    weights: Mapping[str, float]  # The name and weight of each column of `arcs.scores`.
    word_bonus: float = 0.0  # Added to a path's score for each word.
    id: str = ""  # The utterance id.
    ngram: str | None = None  # The fingerprint of the LM that produced the `ngram` column.
    model: str | None = None  # The name of the acoustic model.
    temperature: float = 1.0  # Divides total scores for posteriors and before beams are applied.
    imported: bool = False  # From another recogniser, so its temperature follows its LM weight.
    reference: str | None = None  # The reference transcript, if the file has one.
    alignments: Alignments | None = None  # Transition ids, if the lattice came from Kaldi.
    display_forms: DisplayForms = DisplayForms()  # Word separator and hotwords' written forms.
    before_rescoring: tuple[str, ...] | None = None  # The best words before the last rescoring.
    counts_spoken_words: bool = False  # Whether `24` gets the word bonus twice, as "twenty four".
    origin: SpanOrigin | None = None  # Set if the utterance is part of a recording.

    @classmethod
    def from_arcs(
        cls,
        arcs: Sequence[ArcTuple],
        weights: Mapping[str, float],
        *,
        word_bonus: float = 0.0,
        start: int = 0,
        end: int | None = None,
    ) -> "Lattice":
        """Build a lattice from arcs in any order, dropping those that lie on no complete path.

        Each arc is (source, target, word or "", start time, end time, one score for each weight).
        `start` and `end` are the initial and final nodes; `end` defaults to the highest node.
        """
        if not arcs:
            raise InputError("the lattice has no arcs")
        source, target, arc_words, *numeric_columns = zip(*arcs, strict=True)
        values = np.array(numeric_columns, np.float64).T
        if values.shape[1] != 2 + len(weights) or not (abs(values) <= MAX_MAGNITUDE).all():
            raise InputError(f"each arc needs two times and {len(weights)} scores, all finite")
        check_weights(*weights.values(), word_bonus)
        if not all(isinstance(word, str) for word in arc_words):
            raise InputError('each arc\'s word must be a string, or "" for epsilon')
        endpoints = np.array([source, target])
        if endpoints.ndim != 2 or endpoints.dtype.kind != "i":
            raise InputError("each arc's source and target nodes must be integers")

        if end is None:
            end = int(endpoints.max())
        arc_map, endpoints = sort_and_connect(endpoints, start, end)
        word_ids = {word: index for index, word in enumerate(dict.fromkeys(["", *arc_words]))}
        sorted_arcs = Arcs(
            source=endpoints[0],
            target=endpoints[1],
            word=np.array([word_ids[word] for word in arc_words], np.int32)[arc_map],
            times=values[arc_map, :2],
            scores=values[arc_map, 2:],
        )
        return cls(list(word_ids), sorted_arcs, dict(weights), word_bonus)

    def __len__(self) -> int:
        """Return the number of arcs."""
        return len(self.arcs.word)

    def __repr__(self) -> str:
        return f"<Lattice {self.id!r}: {self.node_count} nodes, {len(self)} arcs>"

    @property
    def node_count(self) -> int:
        """The number of nodes."""
        return paths.count_nodes(self.arcs.source)

    @property
    def is_nbest_list(self) -> bool:
        """Whether this is an N-best list: it has no times, and its paths merge only at the end."""
        arcs_into_inner_nodes = (self.arcs.target < self.node_count - 1).sum()
        return bool(arcs_into_inner_nodes == self.node_count - 2 and not self.arcs.times.any())

    @property
    def duration(self) -> float:
        """The seconds from the earliest arc time to the latest; 0 if the lattice has no times."""
        return float(self.arcs.times.max() - self.arcs.times.min())

    @property
    def depth(self) -> float:
        """The mean number of arcs that span an instant; 0 if the lattice has no times."""
        total_arc_duration = float(np.diff(self.arcs.times).sum())
        return total_arc_duration / (self.duration or np.inf)

    def density(self, reference: str | None = None) -> float:
        """Return the number of arcs per word of `reference`, by default of the best path."""
        text = self.best().text if reference is None else check_text(reference, "reference")
        return len(self) / max(len(normalise_for_scoring(text)), 1)

    def get_scores(self, name: str) -> Array:
        """Return the unweighted score called `name` of every arc."""
        return self.arcs.scores[:, list(self.weights).index(name)]

    @cached_property
    def variant_ids(self) -> Array:
        """For each word, the lowest id of a word that differs only in case or punctuation."""
        return assign_variant_ids(self.words)

    @cached_property
    def arc_variants(self) -> Array:
        """The variant id of each arc's word, or EPSILON for punctuation that stands alone."""
        if not self.display_forms.separator:
            return self.arcs.word
        is_word = np.array([bool(make_variant_key(word)) for word in self.words])
        return np.where(is_word, self.variant_ids, np.int32(EPSILON))[self.arcs.word]

    @property
    def word_counts(self) -> Array:
        """The number of times that each arc receives the word bonus, as float64."""
        if not self.counts_spoken_words:
            return (self.arcs.word != EPSILON).astype(float)
        return np.array([count_spoken_words(word) for word in self.words], float)[self.arcs.word]

    @cached_property
    def weighted_scores(self) -> Array:
        """The total score of every arc, including the word bonus."""
        weights = np.array([*self.weights.values(), self.word_bonus], float)
        arc_scores = np.empty(len(self))
        paths.apply_weights(self.arcs.scores, self.word_counts, weights, arc_scores)
        return arc_scores

    @cached_property
    def posteriors(self) -> Array:
        """The posterior probability of every arc, at the lattice's temperature."""
        arc_scores = self.weighted_scores / self.temperature
        return paths.compute_arc_posteriors(self.arcs.source, self.arcs.target, arc_scores)

    @property
    def lm_score_names(self) -> list[str]:
        """The names of the scores that an LM weight applies to."""
        return [name for name in self.weights if name not in _NON_LM_SCORES]

    @property
    def lm_weight(self) -> float:
        """The sum of the language models' weights, excluding those of the two letter scores."""
        excluded = (*_NON_LM_SCORES, "spelling", "internal_lm")
        return sum(weight for name, weight in self.weights.items() if name not in excluded)

    def reweighted(
        self,
        *,
        lm_weight: float | None = None,
        word_bonus: float | None = None,
        temperature: float | None = None,
        **weights: float,
    ) -> "Lattice":
        """Return the lattice with other weights, for example `lattice.reweighted(ngram=0.4)`.

        `lm_weight` scales the weights of all language models in proportion; for an imported lattice
        it also sets the default `temperature`. A weight passed by name is used without scaling.
        """
        if unknown_names := weights.keys() - self.weights.keys():
            raise InputError(
                f"no score is named {min(unknown_names)}; the lattice has {list(self.weights)}"
            )
        check_weights(lm_weight, word_bonus, temperature, *weights.values())
        if temperature is not None and not temperature >= MIN_TEMPERATURE:
            raise InputError(f"`temperature` must be > 0, got {temperature}")
        if lm_weight is not None:
            weights = self._scale_lm_weights(lm_weight) | weights
            if self.imported and lm_weight > 0:
                temperature = temperature or max(lm_weight, MIN_TEMPERATURE)
        return replace(
            self,
            weights={**self.weights, **weights},
            word_bonus=self.word_bonus if word_bonus is None else word_bonus,
            temperature=temperature or self.temperature,
        )

    def _scale_lm_weights(self, new_total: float) -> dict[str, float]:
        """Return the weights of the LM scores for which `lm_weight` is `new_total`."""
        names = self.lm_score_names
        old_total = self.lm_weight
        if abs(old_total) < 1e-9:  # There are no proportions to keep, so the first LM gets it all.
            return {name: new_total for name in names if name in (names[0], "spelling")}
        return {name: new_total * (self.weights[name] / old_total) for name in names}

    def find_best_arcs(self) -> Array:
        """Return the arc indices of the best path, in order."""
        return paths.find_best_path(self.arcs.source, self.arcs.target, self.weighted_scores)

    def get_path_words(self, path: Array) -> tuple[str, ...]:
        """Return the words of the arcs in `path`, without epsilons or display forms."""
        return tuple(self.words[word] for word in self.arcs.word[path].tolist() if word != EPSILON)

    def best(self) -> Transcript:
        """Return the transcript of the path with the highest total score."""
        return self._build_transcript(self.find_best_arcs())

    def nbest(self, n: int) -> list[Transcript]:
        """Return up to `n` distinct word sequences, best first, each scored by its best path.

        Sequences that differ only in case or punctuation are not distinct.
        """
        return [transcript for transcript, _ in self.find_nbest_with_arcs(n)]

    def find_nbest_with_arcs(self, n: int) -> list[tuple[Transcript, Array]]:
        """Return each transcript of `nbest(n)` with the arc indices of its path."""
        if not self.display_forms.forms and self.display_forms.separator:
            return self._search_nbest(n)
        # With hotword forms or no word separator, different word sequences can have the same text.
        # There can be too many to enumerate, so the search for distinct texts is limited.
        search_size = n
        while True:
            candidates = self._search_nbest(search_size)
            paths_by_text: dict[str, tuple[Transcript, Array]] = {}
            for transcript, path in candidates:
                paths_by_text.setdefault(transcript.text, (transcript, path))
            is_last_search = len(candidates) < search_size
            is_last_search |= search_size >= _MAX_NBEST_OVERSAMPLING * n
            if len(paths_by_text) >= n or is_last_search:
                return list(paths_by_text.values())[:n]
            search_size *= 4

    def _search_nbest(self, n: int) -> list[tuple[Transcript, Array]]:
        """Return the transcripts and paths of the `n` best distinct sequences of variant ids."""
        arcs = self.arcs
        path_arcs, path_offsets = find_nbest_paths(
            arcs.source, arcs.target, self.arc_variants, self.weighted_scores, n
        )
        bounds = pairwise([*path_offsets.tolist(), len(path_arcs)])
        best_paths = [path_arcs[start:end] for start, end in bounds]
        return [(self._build_transcript(path), path) for path in best_paths]

    def oracle(self, reference: str, normalise: str = "default") -> Transcript:
        """Return the path with the fewest word errors against `reference`.

        `normalise` is as for `wer`. Of an alternation, `{ a / b }`, any one branch is correct.
        """
        check_text(reference, "reference")
        path = find_oracle_path(self.arcs, self.words, reference, load_scoring_rules(normalise))
        return self._build_transcript(path)

    def format_path(self, path: Array) -> str:
        """Return the text that a transcript shows for the arcs in `path`."""
        return self._build_transcript(path).text

    def confusion_network(self) -> ConfusionNetwork["Lattice"]:
        """Return the confusion network that minimum Bayes risk decoding aligns the lattice to."""
        words, arcs, risk = build_confusion_arcs(self)
        linear_lattice = replace(
            self,
            words=words,
            arcs=arcs,
            weights={"posterior": 1.0},
            word_bonus=0.0,
            temperature=1.0,
            ngram=None,
            alignments=None,
        )
        return ConfusionNetwork(linear_lattice, risk)

    def mbr(self) -> Transcript:
        """Return the word sequence with the fewest expected errors. It need not be a path."""
        return self.confusion_network().best()

    def pruned(self, beam: float | None = None, posterior: float | None = None) -> "Lattice":
        """Return the lattice with only the arcs that pass both thresholds, and the best path.

        An arc passes `beam` if a path through it is within that score of the best path, after
        division by the temperature. It passes `posterior` if its posterior is at least that.
        The remaining arcs can combine into paths outside the beam.
        """
        if beam is not None and not beam >= 0:
            raise InputError(f"`beam` must be >= 0, got {beam}")
        if posterior is not None and not 0 <= posterior <= 1:
            raise InputError(f"`posterior` must be between 0 and 1, got {posterior}")
        arcs = self.arcs
        mask = np.ones(len(self), bool)
        if beam is not None:
            extra_costs = paths.compute_extra_costs(arcs.source, arcs.target, self.weighted_scores)
            mask &= extra_costs / self.temperature <= beam + _BEAM_TOLERANCE
        if posterior is not None:
            mask &= self.posteriors >= posterior
        pruned_lattice, _ = self.select_arcs(mask)
        return pruned_lattice

    def select_arcs(self, mask: Array) -> tuple["Lattice", Array]:
        """Return the connected sub-lattice of the arcs in the boolean `mask` and the best path.

        The second result is the arc map: the index in this lattice of each remaining arc.
        """
        mask = mask.copy()
        mask[self.find_best_arcs()] = True
        selected_arcs = np.flatnonzero(mask)
        endpoints = np.array([self.arcs.source, self.arcs.target])[:, selected_arcs]
        connected_indices, endpoints = sort_and_connect(endpoints, 0, self.node_count - 1)
        arc_map = selected_arcs[connected_indices]
        arcs = self.arcs.take(arc_map)._replace(source=endpoints[0], target=endpoints[1])
        return self.with_arcs(arcs, arc_map), arc_map

    def with_arcs(self, arcs: Arcs, arc_map: Array) -> "Lattice":
        """Return the lattice with other arcs, carrying over any Kaldi alignments.

        New arc i derives from arc `arc_map[i]` of this lattice, or from none if that is -1.
        """
        alignments = self.alignments
        if alignments:
            has_original = arc_map >= 0
            rows = np.where(has_original[:, None], alignments.rows[arc_map], 0)
            alignments = alignments._replace(rows=rows)
        return replace(self, arcs=arcs, alignments=alignments)

    def rescored(self, lm: "BackoffSource", **settings: Unpack["RescorerArguments"]) -> "Lattice":
        """Return a lattice with the same word sequences, scored by the n-gram model `lm`.

        `settings` are the keyword arguments of `Rescorer`.
        """
        # Rescoring is built on this module, so it cannot be imported at the top.
        from asrlm.rescoring.rescorer import Rescorer

        return Rescorer(None, lm, **settings)(self)

    def ctm(self) -> str:
        """Return the best path as CTM: a line `ID 1 start duration word confidence` per word."""
        return format_ctm_words(self.best().words, self.origin or SpanOrigin(self.id or "lattice"))

    def svg(self, max_arcs: int | None = None) -> str:
        """Return an SVG drawing of the best path, its best competitors and any previous best path.

        `max_arcs` defaults to six for each arc of the best path, and at least 60.
        """
        return render_svg(self, max_arcs)

    def _build_transcript(self, path: Array) -> Transcript:
        """Return the transcript of `path`. Its word details and scores are computed on demand."""
        word_arcs = path[self.arcs.word[path] != EPSILON]
        words = [self.words[word] for word in self.arcs.word[word_arcs].tolist()]
        text = self.display_forms.format_text(words)
        return Transcript(text, partial(self._compute_details, path, word_arcs))

    def _compute_word_posteriors(self, word_arcs: Array) -> Array:
        """Return the posterior of the word on each of `word_arcs`, summed over its variants."""
        arcs = self.arcs
        arc_variants = self.variant_ids[arcs.word]
        if self.is_nbest_list and (arc_variants != arcs.word).any():
            return sum_prefix_posteriors(arcs, arc_variants, self.posteriors)[word_arcs].clip(0, 1)
        return paths.compute_word_posteriors(arc_variants, arcs.times, self.posteriors, word_arcs)

    def compute_ngram_scores_per_word(self, word_arcs: Array) -> Array | None:
        """Return the arcs' `ngram` scores per spoken word, or None if there is no such score."""
        if "ngram" not in self.weights:
            return None
        return self.get_scores("ngram")[word_arcs] / np.maximum(self.word_counts[word_arcs], 1)

    def _compute_details(self, path: Array, word_arcs: Array) -> TranscriptDetails:
        """Return the word times, confidences and scores of `path`, given its non-epsilon arcs."""
        arcs = self.arcs
        posteriors = self._compute_word_posteriors(word_arcs)
        ngram_scores = self.compute_ngram_scores_per_word(word_arcs)
        confidences = compute_confidences(self.model, posteriors, ngram_scores).tolist()
        posterior_list = posteriors.tolist()
        # Start and end times alternate; the running maximum keeps words from overlapping.
        times = np.maximum.accumulate(arcs.times[word_arcs].ravel()).tolist()
        lattice_words = [self.words[word] for word in arcs.word[word_arcs].tolist()]

        # One displayed word can stand for several lattice words.
        words = []
        for text, first, stop in self.display_forms.group_words(lattice_words):
            start, end = times[2 * first], times[2 * stop - 1]
            confidence = min(confidences[first:stop])
            posterior = min(posterior_list[first:stop])
            words.append(Word(text, start, end, confidence, posterior))
        named_scores = dict(zip(self.weights, arcs.scores[path].sum(axis=0).tolist(), strict=True))
        named_scores.pop(WEIGHT_CORRECTION_SCORE, None)  # All segments must have the same names.
        return TranscriptDetails(
            words=tuple(words),
            score=float(self.weighted_scores[path].sum()),
            scores=named_scores,
        )
