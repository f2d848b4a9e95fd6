"""The lattice scorer for a Hugging Face causal LM.

A Transformer is too expensive to step through a whole lattice. The lattice is therefore pruned, and
then expanded by word history under its existing scores. Each node is assigned the text of the best
path to it, and an arc's score is

    log P(source node's text + the arc's word) - log P(source node's text).

All of these texts form one prefix tree, so the model evaluates each shared prefix once.
"""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from asrlm.lattice.nbest import find_nbest_paths
from asrlm.lattice.paths import compute_extra_costs, find_best_incoming_arcs, find_bridge_arcs
from asrlm.lm.causal.truecasing import Truecaser
from asrlm.rescoring.chunking import rescore_in_chunks
from asrlm.rescoring.expansion import ExpansionWeights, expand_lattices
from asrlm.rescoring.scorer import ScorerContext, ScoringRequest
from asrlm.rescoring.tokenisation import END_TOKEN, LMToken, TokenisedLattice
from asrlm.utils.arrays import Array

if TYPE_CHECKING:
    from asrlm.lm.causal.model import CausalLM  # Imports PyTorch.

# The default pruning beam is _BASE_BEAM + _BEAM_PER_WEIGHT * |weight| / temperature, because the
# score difference that a model can overturn grows with its weight. It bounds an arc's extra cost:
# how far the best path through the arc is below the best path, in nats divided by the temperature.
_BASE_BEAM = 2.0
_BEAM_PER_WEIGHT = 5.0
_BEAM_TOLERANCE = 1e-7  # For rounding errors in the extra costs.
_MAX_DENSITY = 20  # The beam narrows to keep about this many arcs per arc of the best path.
_MAX_CHARACTERS = 2000  # A longer history loses its first half.
# The expansion runs no LM: it ranks histories by the lattice's existing scores alone.
_NO_NEW_WEIGHTS = ExpansionWeights(neural=0.0, ngram=np.zeros(0), spelling=np.zeros(0))


def is_causal_lm(model: object) -> bool:
    """Return whether model is a `CausalLM`, without importing PyTorch."""
    return getattr(model, "kind", None) == "causal"


class CausalScorer:
    """The `LatticeScorer` for a `CausalLM`."""

    is_open_vocabulary = True
    is_incremental = False
    max_batch_arcs: int | None = 4_000  # A larger batch is no faster, and delays the results.

    def __init__(self, lm: "CausalLM", context: ScorerContext) -> None:
        self.name: str = lm.name
        self._lm = lm
        self._context = context
        self._is_exact = context.expansion.is_exact
        lm.get_transformer(exact=self._is_exact)  # Reject a damaged model before any decoding.

    def score_lattices(self, requests: Sequence[ScoringRequest]) -> list[TokenisedLattice]:
        """Return the lattices pruned and expanded by word history, with the causal LM's score."""
        needs_path_totals = any(request.needs_path_totals for request in requests)
        is_best_only = self._context.is_best_only and not needs_path_totals
        score_batch = partial(self._score_batch, is_best_only=is_best_only)
        if self._is_exact:  # Chunking truncates histories.
            return score_batch(requests)
        return rescore_in_chunks(score_batch, requests)

    def _score_batch(
        self, requests: Sequence[ScoringRequest], is_best_only: bool
    ) -> list[TokenisedLattice]:
        pruned = [self._prune_lattice(request, is_best_only) for request in requests]
        weights = [_NO_NEW_WEIGHTS] * len(pruned)
        expansions = expand_lattices(pruned, weights, self._context.expansion)
        expanded = [
            tokenised.with_topology(arcs.source, arcs.target, arcs.arc_map)
            for tokenised, arcs in zip(pruned, expansions, strict=True)
        ]
        text_ids = {"": 0}
        arc_text_ids = [
            self._assign_text_ids(tokenised, text_ids, is_best_only) for tokenised in expanded
        ]
        text_scores = self._lm.text_scores(list(text_ids), exact=self._is_exact)
        return [
            tokenised.with_scores({self.name: text_scores[extended_ids] - text_scores[prefix_ids]})
            for tokenised, (prefix_ids, extended_ids) in zip(expanded, arc_text_ids, strict=True)
        ]

    def _prune_lattice(self, request: ScoringRequest, is_best_only: bool) -> TokenisedLattice:
        """Return the request's lattice without the paths that are unlikely to become the best."""
        tokenised = request.tokenised
        lattice = tokenised.lattice
        if self._is_exact or (lattice.is_nbest_list and not is_best_only):
            return tokenised
        arcs, arc_scores = lattice.arcs, lattice.weighted_scores
        extra_costs = compute_extra_costs(arcs.source, arcs.target, arc_scores)
        extra_costs = extra_costs / lattice.temperature

        beam = self._context.prune_beam
        if beam is None:
            weight = request.new_weights[self.name]
            beam = _BASE_BEAM + _BEAM_PER_WEIGHT * abs(weight) / lattice.temperature
        max_rank = min(_MAX_DENSITY * len(lattice.find_best_arcs()), len(extra_costs) - 1)
        beam = min(beam, np.sort(extra_costs)[max_rank])
        is_selected = extra_costs <= beam + _BEAM_TOLERANCE

        if self._context.prune_beam is None and not is_best_only:
            nbest_arcs, _ = find_nbest_paths(
                arcs.source,
                arcs.target,
                lattice.arc_variants,
                arc_scores,
                self._context.min_path_count,
            )
            is_selected[nbest_arcs] = True
        pruned, arc_map = lattice.select_arcs(is_selected)
        return TokenisedLattice(pruned, tokenised.tokens, tokenised.token_ids[arc_map])

    def _assign_text_ids(
        self, tokenised: TokenisedLattice, text_ids: dict[str, int], is_best_only: bool
    ) -> Array:
        """Return [2, arcs]: the ids of the text before and after each arc's word.

        New texts are added to `text_ids`. An arc that stays unscored has the ids (0, 0).
        """
        lattice, tokens = tokenised.lattice, tokenised.tokens
        source, target = lattice.arcs.source, lattice.arcs.target
        separator = lattice.display_forms.separator
        words_by_token = [_get_written_words(token) for token in tokens]
        all_words = list(chain.from_iterable(words_by_token))
        truecaser = Truecaser(self._lm.capitaliser, all_words, separator)

        is_best_incoming = np.zeros(len(lattice), bool)
        is_best_incoming[find_best_incoming_arcs(source, target, lattice.weighted_scores)] = True
        # A bridge arc is on every path, so its score cannot change which path is the best.
        is_scored = (
            ~find_bridge_arcs(source, target) if is_best_only else np.ones(len(lattice), bool)
        )

        node_texts = [""] * lattice.node_count
        arc_text_ids = np.zeros((2, len(lattice)), int)
        for arc, token_id in enumerate(tokenised.token_ids.tolist()):
            prefix = node_texts[source[arc]]
            if tokens[token_id] == END_TOKEN:
                extended = truecaser.finish_sentence(prefix)
            else:
                extended = reduce(truecaser.append_word, words_by_token[token_id], prefix)
            if is_best_incoming[arc]:
                node_texts[target[arc]] = _truncate_history(extended, separator)
            if is_scored[arc]:
                arc_text_ids[0, arc] = text_ids.setdefault(prefix, len(text_ids))
                arc_text_ids[1, arc] = text_ids.setdefault(extended, len(text_ids))
        return arc_text_ids


def _get_written_words(token: LMToken) -> list[str]:
    """Return the words that token appends to a text. A word's first token has all of them."""
    if token.part_index or token == END_TOKEN:
        return []
    return token.word.replace("_", " ").split()


def _truncate_history(text: str, separator: str) -> str:
    """Return text, or its second half from a word boundary if it exceeds _MAX_CHARACTERS."""
    if len(text) <= _MAX_CHARACTERS:
        return text
    second_half = text[len(text) // 2 :]
    return second_half.partition(" ")[2] if separator else second_half
