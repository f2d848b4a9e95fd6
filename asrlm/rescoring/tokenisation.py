"""The mapping from a lattice's words to the tokens that language models score.

A lattice word is not always one LM word. Noise markers and punctuation are skipped, a compound
(`UH_HUH`, `well-known`) or a number (`$2.50`) is scored as its spoken words, and the end of the
sentence is a token too. `tokenise_lattice` adds epsilon arcs until each arc carries one token.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, product
from typing import NamedTuple

import numpy as np

from asrlm.lattice.lattice import Lattice
from asrlm.lattice.paths import EPSILON
from asrlm.lattice.topology import sort_and_connect
from asrlm.lattice.variants import find_adjacent_words
from asrlm.lm.ngram.base import BackoffLM
from asrlm.text.normalisation import has_numerals, make_variant_key
from asrlm.text.verbalisation.readings import (
    ABBREVIATIONS,
    Reading,
    depends_on_context,
    list_readings,
    needs_readings,
    reorder_currency,
)
from asrlm.text.vocabulary import BOS, EOS, SPECIAL_TOKENS, UNK
from asrlm.utils.arrays import Array, concatenate_ranges

SKIPPED_ID = -1  # The word id of a token that an LM neither scores nor adds to its history.

_NOISE_MARKER = re.compile(r"\[.+\]|\+\+.+\+\+|<.*noise>", re.I)
_UNKNOWN_MARKERS = ("<unk>", "[unk]")
_SENTENCE_MARKERS = SPECIAL_TOKENS[BOS:]  # <s> and </s>.


class LMToken(NamedTuple):
    """The unit that an LM scores on one arc."""

    word: str  # The whole written word.
    part_index: int = 0  # The position of the token among the word's tokens.
    spoken_word: str = ""  # The word that it stands for, if that is not `word`.


EMPTY_TOKEN = LMToken("")  # On an arc that every LM skips.
END_TOKEN = LMToken(SPECIAL_TOKENS[EOS])


class TokenisedLattice(NamedTuple):
    """A lattice with one token on each arc. The arcs into its end node carry END_TOKEN."""

    lattice: Lattice
    tokens: list[LMToken]
    token_ids: Array  # [arcs]: indices into `tokens`.

    def with_weights(self, weights: Mapping[str, float], word_bonus: float) -> "TokenisedLattice":
        """Return a copy with these weights. A score that `weights` omits gets the weight 0."""
        column_weights = {name: weights.get(name, 0.0) for name in self.lattice.weights}
        lattice = replace(self.lattice, weights=column_weights, word_bonus=word_bonus)
        return self._replace(lattice=lattice)

    def with_scores(self, new_scores: Mapping[str, Array]) -> "TokenisedLattice":
        """Return a copy with these [arcs] score columns.

        A column replaces the one of the same name, or else is appended with the weight 0.
        """
        lattice = self.lattice
        columns = dict(zip(lattice.weights, lattice.arcs.scores.T, strict=True))
        columns.update(new_scores)
        arcs = lattice.arcs._replace(scores=np.stack(list(columns.values()), axis=1))
        weights = {name: lattice.weights.get(name, 0.0) for name in columns}
        return self._replace(lattice=replace(lattice, arcs=arcs, weights=weights))

    def with_topology(self, source: Array, target: Array, arc_map: Array) -> "TokenisedLattice":
        """Return a lattice whose arc i copies arc `arc_map[i]`, from `source[i]` to `target[i]`."""
        arcs = self.lattice.arcs.take(arc_map)._replace(source=source, target=target)
        lattice = self.lattice.with_arcs(arcs, arc_map)
        return TokenisedLattice(lattice, self.tokens, self.token_ids[arc_map])


class TokenLookup(NamedTuple):
    """A list of tokens as one n-gram LM scores them."""

    texts: list[str]  # "" for a skipped token.
    word_ids: Array  # [tokens]: ids in the LM's vocabulary, or SKIPPED_ID.
    spelling_scores: Array  # [tokens]: the OOV model's log-probability of an unknown word.


def tokenise_lattice(lattice: Lattice, lm: BackoffLM | None = None) -> TokenisedLattice:
    """Return the lattice with one token on each arc, and the same paths and scores.

    A word of several tokens gets an epsilon arc for each after the first. Of the readings of a
    number or an abbreviation, an arc gets the one that `lm` prefers between the adjacent words on
    the best path through the arc. Without `lm`, it gets the most usual one.
    """
    token_lists = [_tokenise_word(word) for word in lattice.words]
    list_ids = lattice.arcs.word.copy()  # Each arc's index into `token_lists`.
    is_ambiguous = np.array([_has_choice_of_readings(word, lattice) for word in lattice.words])
    if is_ambiguous.any():
        ambiguous_arcs = np.flatnonzero(is_ambiguous[lattice.arcs.word])
        previous_words, next_words = find_adjacent_words(lattice.arcs, lattice.weighted_scores)
        trigrams = np.c_[previous_words, lattice.arcs.word, next_words][ambiguous_arcs]
        distinct_trigrams, trigram_ids = np.unique(trigrams, axis=0, return_inverse=True)
        list_ids[ambiguous_arcs] = len(token_lists) + trigram_ids
        for trigram in distinct_trigrams.tolist():
            previous_word, word, next_word = (lattice.words[word_id] for word_id in trigram)
            reading = _select_reading(previous_word, word, next_word, lm)
            token_lists.append(_tokenise_reading(word, reading))
        has_numbers = any(map(has_numerals, lattice.words))
        if has_numbers and lm and lm.word_index.has_english_numbers and not lattice.word_bonus:
            lattice = replace(lattice, counts_spoken_words=True)  # For a bonus that is added later.
    token_counts = np.array([len(word_tokens) for word_tokens in token_lists])
    tokens = [*chain.from_iterable(token_lists), END_TOKEN]

    # A word that enters the end node needs one more arc, for END_TOKEN.
    is_word = lattice.arcs.word != EPSILON
    is_final_word = (lattice.arcs.target == lattice.node_count - 1) & is_word
    chain_lengths = token_counts[list_ids] + is_final_word
    chain_positions = np.zeros(len(lattice), int)
    if (chain_lengths > 1).any():
        lattice, arc_map, chain_positions = _split_arcs(lattice, chain_lengths)
        list_ids = list_ids[arc_map]

    first_token_ids = np.cumsum(token_counts) - token_counts
    token_ids = first_token_ids[list_ids] + chain_positions
    token_ids[lattice.arcs.target == lattice.node_count - 1] = len(tokens) - 1
    return TokenisedLattice(lattice, tokens, token_ids)


def _is_marker(word: str) -> bool:
    is_special_token = word.lower() in _UNKNOWN_MARKERS or word in _SENTENCE_MARKERS
    return is_special_token or bool(_NOISE_MARKER.fullmatch(word))


def _has_choice_of_readings(word: str, lattice: Lattice) -> bool:
    """Return whether the tokens of a word of `lattice` depend on the LM and the adjacent words."""
    if not depends_on_context(word) or _is_marker(word):
        return False
    # A recogniser that writes `mr` or `MR` has that word in its own LM, which may be subtracted.
    is_plain = word.isalpha() and not word.istitle()
    return lattice.counts_spoken_words or not (is_plain and word.lower() in ABBREVIATIONS)


def _tokenise_word(word: str) -> list[LMToken]:
    """Return the tokens of a word that has no choice of readings."""
    if word.isalnum():
        return [LMToken(word)]
    if _is_marker(word):
        return [LMToken(SPECIAL_TOKENS[UNK]) if word.lower() in _UNKNOWN_MARKERS else EMPTY_TOKEN]
    key = make_variant_key(word)  # It is empty for epsilon, and for punctuation alone.
    if key and not needs_readings(key):
        return [LMToken(word)]
    return _tokenise_reading(word, list_readings(word)[0])


def _tokenise_reading(word: str, reading: Reading) -> list[LMToken]:
    tokens = [LMToken(word, index, spoken_word) for index, spoken_word in enumerate(reading)]
    return tokens or [EMPTY_TOKEN]


def _select_reading(previous_word: str, word: str, next_word: str, lm: BackoffLM | None) -> Reading:
    """Return the reading of `word` that is most probable between the other two words."""
    written_words = reorder_currency(previous_word, word, next_word)
    if lm is None:
        return tuple(chain.from_iterable(list_readings(part)[0] for part in written_words))
    word_index = lm.word_index
    left_ids, _ = word_index.look_up_words(list_readings(previous_word)[0])
    right_ids, _ = word_index.look_up_words(list_readings(next_word)[0])
    scores = {}
    for lookups in product(*map(word_index.look_up_readings, written_words)):
        word_ids = [left_ids, *(lookup.word_ids for lookup in lookups), right_ids, np.array([EOS])]
        reading = tuple(chain.from_iterable(lookup.words for lookup in lookups))
        scores[reading] = lm.score_token_ids(np.concatenate(word_ids, dtype=np.int32)).sum()
    return max(scores, key=scores.__getitem__)


def _split_arcs(lattice: Lattice, chain_lengths: Array) -> tuple[Lattice, Array, Array]:
    """Replace arc i by a chain of `chain_lengths[i]` arcs, whose first has the word and scores.

    Return the new lattice and, for each of its arcs, the original arc and the position in the
    chain.
    """
    arc_map = np.repeat(np.arange(len(lattice)), chain_lengths)
    chain_positions = concatenate_ranges(np.zeros_like(chain_lengths), chain_lengths)
    arcs = lattice.arcs.take(arc_map)

    # Each inserted arc leaves a new node, which the arc before it in the chain enters.
    is_inserted = chain_positions > 0
    source = np.where(is_inserted, lattice.node_count + np.cumsum(is_inserted), arcs.source)
    precedes_inserted = np.roll(is_inserted, -1)
    target = np.where(precedes_inserted, np.roll(source, -1), arcs.target)
    arcs.word[is_inserted] = EPSILON
    arcs.scores[is_inserted] = 0
    arcs.times[is_inserted] = arcs.times[is_inserted, 1:]  # No duration, at the word's end time.

    order, endpoints = sort_and_connect(np.array([source, target]), 0, lattice.node_count - 1)
    sorted_arcs = arcs.take(order)._replace(source=endpoints[0], target=endpoints[1])
    alignment_map = np.where(is_inserted, -1, arc_map)[order]  # -1: no Kaldi alignment.
    return lattice.with_arcs(sorted_arcs, alignment_map), arc_map[order], chain_positions[order]


def look_up_tokens(tokens: Sequence[LMToken], lm: BackoffLM) -> TokenLookup:
    """Return each token's text, word id and spelling score under lm.

    Every spoken word that is rescored passes through here. A compound in lm's vocabulary is scored
    whole at its first part, and its other parts are skipped.
    """
    compounds = {token.word for token in tokens if token.part_index}
    known_compounds = {
        word
        for word in compounds
        if not depends_on_context(word) and lm.word_index.has_written_word(word)
    }
    texts = [token.spoken_word or token.word for token in tokens]
    for index, token in enumerate(tokens):
        if token.word in known_compounds:
            texts[index] = "" if token.part_index else token.word

    word_ids, spelling_scores = lm.word_index.look_up_words(texts)
    word_ids[[not text for text in texts]] = SKIPPED_ID
    return TokenLookup(texts, word_ids, spelling_scores)


def count_oovs(tokenised: TokenisedLattice, lm: BackoffLM) -> tuple[int, int]:
    """Return the number of out-of-vocabulary words on the best path, and of all its words."""
    token_ids = tokenised.token_ids[tokenised.lattice.find_best_arcs()][:-1]  # Without END_TOKEN.
    tokens = [tokenised.tokens[token_id] for token_id in token_ids.tolist()]
    word_ids = look_up_tokens([*tokens, EMPTY_TOKEN], lm).word_ids  # The list is never empty.
    return int((word_ids == UNK).sum()), int((word_ids != SKIPPED_ID).sum())
