"""The context graph: the automaton with which the search matches hotwords.

It is an Aho-Corasick automaton over letters, as icefall's ContextGraph is over tokens. A *letter*
is an id that a lexicon assigns or, without one, a UTF-8 byte of a word's match key (its text
case-folded, in NFD, with no punctuation but apostrophes). WORD_BOUNDARY follows each word and
matches start only at word starts, so phrases can overlap and share words. The failure arcs are
folded into a dense transition table, so a step of the search is one lookup.

A hotword receives its whole bias on its last WORD_BOUNDARY and nothing before it, so no partial
score has to be subtracted. Instead, a partial match widens the beams (see CONTEXT_STATE_DTYPE).

In an unspaced script, the search's words can be characters, subwords or whole clauses. A hotword
there is an *infix* pattern: it can start and end inside a word, and span word boundaries. It
receives its bias at the end of the word in which it ends, so each word counts one such match.
"""

import logging
import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, product
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from asrlm.data.display_forms import make_display_key
from asrlm.decoding.hotword import ContextTerm, Hotword
from asrlm.decoding.pattern_trie import build_automaton
from asrlm.decoding.search.context import EMPTY_CONTEXT_GRAPH, ContextGraph
from asrlm.lm.ngram.word_index import WordIndex
from asrlm.lm.trie import WORD_BOUNDARY
from asrlm.text.case import to_lower_case
from asrlm.text.normalisation import iter_written_forms, list_case_variants, make_match_key
from asrlm.text.scripts import UNSPACED_CHARACTER, split_unspaced_text
from asrlm.text.verbalisation.inverse import iter_written_spans
from asrlm.text.verbalisation.readings import depends_on_context, list_readings, reorder_currency
from asrlm.utils.errors import summarise_list

log = logging.getLogger(__name__)

# Returns each spelling of a word as a sequence of letters, and none if it cannot be spelt.
WordSpeller = Callable[[str], Sequence[Sequence[int]]]

_UNSPACED_TEXT_PATTERN = re.compile(f"{UNSPACED_CHARACTER}+")
_MAX_SPELLINGS_PER_PHRASE = 16
_MAX_READINGS_PER_TEXT = 16

# The default weight is _DEFAULT_WEIGHT_PER_LETTER per UTF-8 byte, up to _MAX_DEFAULT_WEIGHT. It is
# scaled by 1 - _LIST_SIZE_DISCOUNT * ln(number of hotwords), but by no less than _MIN_WEIGHT_SCALE.
_DEFAULT_WEIGHT_PER_LETTER = 2.5
_MAX_DEFAULT_WEIGHT = 10.0
_LIST_SIZE_DISCOUNT = 0.115
_MIN_WEIGHT_SCALE = 0.05
# The bias compensates each word of a hotword for a unigram log-probability below this one.
_LM_COMPENSATION_THRESHOLD = -10.5


class HotwordPhrase(NamedTuple):
    """One word sequence that counts as a match of a hotword."""

    words: tuple[str, ...]
    hotword: Hotword

    @property
    def is_penalised(self) -> bool:
        """Whether the hotword has a negative weight."""
        return self.hotword.weight is not None and self.hotword.weight < 0


def expand_hotwords(
    hotwords: Sequence[Hotword], spell_word: WordSpeller, is_unspaced: bool
) -> list[HotwordPhrase]:
    """Return the phrases that can be spelt, for the text and the spoken forms of each hotword.

    A warning lists the spoken forms that cannot be spelt, and likewise the texts of the hotwords
    that have no spoken form.
    """
    phrases = []
    unspellable_texts = []
    for hotword in hotwords:
        for text in (hotword.text, *hotword.spoken):
            forms = list(chain.from_iterable(map(iter_written_forms, list_case_variants(text))))
            if is_unspaced:  # The search can also output each character as a word.
                forms += [tuple(split_unspaced_text(" ".join(words))) for words in forms]
            else:
                forms += [*_iter_spoken_forms(text), *_iter_numeral_forms(forms[0])]
            distinct_forms = filter(None, dict.fromkeys(forms))
            spellable_forms = [words for words in distinct_forms if all(map(spell_word, words))]
            phrases += [HotwordPhrase(words, hotword) for words in spellable_forms]
            is_display_text = text == hotword.text and bool(hotword.spoken)
            if not (spellable_forms or is_display_text or isinstance(hotword, ContextTerm)):
                unspellable_texts.append(repr(text))
    if unspellable_texts:
        log.warning(
            "Ignoring hotwords that the labels or the lexicon cannot spell: %s. Add a spoken "
            "form with TEXT = SPOKEN FORM : WEIGHT, as in AT&T = a t and t : 5",
            summarise_list(unspellable_texts),
        )
    return phrases


def _iter_spoken_forms(text: str) -> Iterator[tuple[str, ...]]:
    """Yield the word sequences of `text` with its numbers, symbols and abbreviations spelt out."""
    tokens = text.split()
    if not any(map(depends_on_context, tokens)):
        return
    readings_by_word = []
    for previous_token, token, next_token in zip(
        ["", *tokens], tokens, [*tokens[1:], ""], strict=False
    ):
        for word in reorder_currency(previous_token, token, next_token):
            usual_reading, *other_readings = list_readings(word)
            # A rare reading of one word would rewrite ordinary text, as "second" to `2`.
            readings = [usual_reading, *(words for words in other_readings if len(words) > 1)]
            if len(usual_reading) > 1:
                readings.append(("".join(usual_reading),))  # The letters of `sixty-six`.
            if not make_match_key(word) and len(tokens) > 2:
                readings.append(())  # The search passes over `&`, which has no letters.
            readings_by_word.append(readings)
    for combination in islice(product(*readings_by_word), _MAX_READINGS_PER_TEXT):
        yield tuple(chain.from_iterable(combination))


def _iter_numeral_forms(words: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield `words` with each longest number in digits, and with titles abbreviated.

    `b two b` gives both `b 2 b` and `b2b`.
    """
    written_words = []
    start = 0
    while start < len(words):
        spans = iter_written_spans(words, start)
        start, word = max(spans, key=itemgetter(0), default=(start + 1, words[start]))
        written_words.append(word)
    # The context graph has no punctuation, so `5%` alone would also favour every 5.
    if len(written_words) > 1 or "".join(written_words).isdecimal():
        yield tuple(written_words)
    if any(map(str.isdecimal, written_words)) and not all(map(str.isdecimal, written_words)):
        yield ("".join(written_words),)


def collect_display_forms(phrases: Sequence[HotwordPhrase]) -> dict[str, str]:
    """Return the `forms` of `DisplayForms`: each hotword's text, by its phrases' display keys.

    A penalised hotword, or one in plain lower case, is output as the acoustic model emits it.
    """
    return {
        " ".join(map(make_display_key, phrase.words)): phrase.hotword.text
        for phrase in phrases
        if not phrase.is_penalised and not _is_plain_form(phrase)
    }


def _is_plain_form(phrase: HotwordPhrase) -> bool:
    """Return whether the phrase is a lower-case hotword's words, in digits or unabbreviated."""
    text = phrase.hotword.text
    plain_forms = [tuple(text.split())]
    if text.islower():
        plain_forms[0] = tuple(to_lower_case(text).split())  # Composed, as a phrase's words are.
        plain_forms += _iter_numeral_forms(plain_forms[0])
        if text.replace(" ", "").isalpha():  # Otherwise `co` would rewrite every "company".
            plain_forms += _iter_spoken_forms(text)
    return phrase.words in plain_forms


def compute_biases(
    phrases: Sequence[HotwordPhrase], word_index: WordIndex | None, lm_weight: float
) -> list[float]:
    """Return the log-score that a match of each phrase adds to a path.

    It is the hotword's weight. If that is positive and there is a `word_index`, it also compensates
    for most of the LM's cost of rare words, so that a long OOV is as easy to find as a common word.
    """
    lm_compensations = np.zeros(len(phrases))
    if word_index is not None and phrases:
        words = [word for phrase in phrases for word in phrase.words]
        word_ids, spelling_scores = word_index.look_up_words(words)
        deficits = _LM_COMPENSATION_THRESHOLD - word_index.unigrams[word_ids] - spelling_scores
        word_counts = [len(phrase.words) for phrase in phrases]
        phrase_starts = np.cumsum(word_counts) - word_counts
        lm_compensations = lm_weight * np.add.reduceat(np.maximum(deficits, 0), phrase_starts)

    hotwords = (phrase.hotword for phrase in phrases)
    hotword_count = len({word.text for word in hotwords if not isinstance(word, ContextTerm)})
    biases = []
    for phrase, lm_compensation in zip(phrases, lm_compensations.tolist(), strict=True):
        weight = _resolve_weight(phrase, hotword_count)
        biases.append(weight + (lm_compensation if weight > 0 else 0.0))
    return biases


def _resolve_weight(phrase: HotwordPhrase, hotword_count: int) -> float:
    """Return the hotword's weight, or a default that is lower for short phrases and long lists.

    Those two cause the most false alarms.
    """
    if phrase.hotword.weight is not None:
        return phrase.hotword.weight
    letter_count = len("".join(phrase.words).encode())
    weight = min(_MAX_DEFAULT_WEIGHT, _DEFAULT_WEIGHT_PER_LETTER * letter_count)
    return weight * max(1 - _LIST_SIZE_DISCOUNT * math.log(hotword_count), _MIN_WEIGHT_SCALE)


def build_context_graph(
    phrases: Sequence[HotwordPhrase],
    biases: Sequence[float],
    spell_word: WordSpeller,
    letter_count: int,
    matches_infixes: bool = False,
) -> ContextGraph:
    """Build the automaton that adds `biases[i]` for each match of `phrases[i]`.

    All letters must be below `letter_count`. If `matches_infixes`, they must be UTF-8 bytes, and a
    phrase in an unspaced script is an infix pattern.
    """
    pattern_biases = {}
    infix_biases = {}
    for phrase, bias in zip(phrases, biases, strict=True):
        is_infix = matches_infixes and _UNSPACED_TEXT_PATTERN.fullmatch("".join(phrase.words))
        spellings = product(*map(spell_word, phrase.words))
        for spelling in islice(spellings, _MAX_SPELLINGS_PER_PHRASE):
            if is_infix:
                infix_biases[(*chain.from_iterable(spelling), WORD_BOUNDARY)] = bias
            else:
                pattern: list[int] = []
                for letters in spelling:
                    pattern += (*letters, WORD_BOUNDARY)
                pattern_biases[tuple(pattern)] = bias
    if not pattern_biases and not infix_biases:
        return EMPTY_CONTEXT_GRAPH
    return build_automaton(pattern_biases, infix_biases, letter_count)
