"""How much a line break between two words disturbs reading, by punctuation and function words.

The rules are those that subtitling guidelines share: break after punctuation, or else before a
conjunction or a preposition, and never between an article, a preposition or a title and its noun.
The word lists cover English, and the commonest function words of German and the Romance languages
that are not English words too.
"""

import re
import unicodedata
from collections.abc import Sequence

from asrlm.text.verbalisation.word_lists import (
    NON_FINAL_ABBREVIATIONS,
    SENTENCE_STARTERS,
    parse_word_set,
)

# The cost of a break, relative to one between two words about which nothing is known.
SENTENCE_BREAK_COST = 0.0
CLAUSE_BREAK_COST = 0.25
_BEFORE_CONJUNCTION_COST = 0.5
_BEFORE_PHRASE_COST = 0.7
NEUTRAL_BREAK_COST = 1.0
_BEFORE_OF_COST = 1.2  # "of" continues a noun phrase, where other prepositions start a phrase.
_WEAK_BOND_COST = 1.8  # After a pronoun or an auxiliary, or inside a name.
_STRONG_BOND_COST = 3.0  # After an article, a preposition, a conjunction or a title.
_PROHIBITED_COST = 10.0  # Before closing punctuation or a combining mark.

_CLOSING_MARKS = "\"'”’»)]」』）"
_OPENING_MARKS = "“‘«([¿¡「『（"
_SENTENCE_MARKS = tuple(".!?…。！？।؟")
_CLAUSE_MARKS = tuple(",;:—–、，；：،")
_NON_INITIAL_CHARACTERS = frozenset(
    (*_SENTENCE_MARKS, *_CLAUSE_MARKS, *"”»)]」』）%ー々ゃゅょっャュョッァィゥェォ")
)
_INITIALS_PATTERN = re.compile(r"(?:[^\W\d]\.){2,}|[A-HJ-Z]\.")  # "U.S.", "p.m." or "J.".
_HIRAGANA_PATTERN = re.compile("[\u3040-\u309f]")
_CHINESE_PARTICLES = frozenset("的了着过们吗呢吧啊得")


_TITLES = parse_word_set("mr mrs ms dr prof st mister missus madam sir")
_DETERMINERS = parse_word_set(
    """a an the my your our their its his every
    der das dem ein eine einen einem einer le la les un une el los las una il gli os uma"""
)
_PREPOSITIONS = parse_word_set(
    """of to in on at by for with from into onto about between through during without within under
    against towards toward among upon than as via per like
    von zu mit für auf aus bei im zum zur de du des à au aux dans pour avec sur en del al con por
    para da em com di della"""
)
_CONJUNCTIONS = parse_word_set(
    """and or but because if unless although whereas while when where which who whose whether until
    since so
    und oder aber dass weil wenn et ou mais que qui y pero porque e mas che"""
)
_SUBJECTS = parse_word_set(
    "i we he she they i'm i've i'll i'd we're we've we'll you're you'll they're it's that's there's"
)
_AMBIGUOUS_SUBJECTS = parse_word_set("it you that this there what")  # They can also end a clause.
_AUXILIARIES = parse_word_set(
    """am is are was were be been have has had will would can could shall should may might must do
    does did don't doesn't didn't can't won't not"""
)
_MODIFIERS = parse_word_set(
    "very more most some any no this these those such each other really you"
)
# These belong to the word before them: "give up", "tell us", "20 percent".
_ENCLITICS = parse_word_set("up out off not me us him them million billion percent o'clock")
_NUMBER_PARTS = parse_word_set(
    """zero one two three four five six seven eight nine ten eleven twelve fifteen twenty thirty
    forty fifty sixty seventy eighty ninety hundred thousand point"""
)
_FILLERS = parse_word_set("uh um uhm er erm")
_INTERJECTIONS = parse_word_set("yeah yes okay oh wow hello hi sorry")
# With a capital, these start a sentence.
_OPENERS = _CONJUNCTIONS | _INTERJECTIONS | SENTENCE_STARTERS | {"also", "well", "now"}
_PHRASE_STARTERS = (
    _DETERMINERS | _PREPOSITIONS | _SUBJECTS | parse_word_set("that how what why then")
)


def is_sentence_end(word: str, next_word: str) -> bool:
    """Return whether a sentence ends with `word`. `next_word` is "" at the end of the text."""
    bare_word = word.rstrip(_CLOSING_MARKS).lstrip(_OPENING_MARKS)
    if not bare_word.endswith(_SENTENCE_MARKS):
        return False
    if not next_word or not bare_word.endswith("."):
        return True
    stem = bare_word[:-1].lower()
    if stem in _TITLES or stem in NON_FINAL_ABBREVIATIONS:
        return False
    if _INITIALS_PATTERN.fullmatch(bare_word):
        return next_word[0].isupper() and next_word.lower() in SENTENCE_STARTERS
    return True


def compute_break_costs(words: Sequence[str]) -> list[float]:
    """Return the cost of a line break after each of `words` but the last."""
    costs: list[float] = []
    previous_word = word = ""
    for index, next_word in enumerate(words[1:]):
        if not word or words[index].lower() not in _FILLERS:  # "with uh" binds as "with" does.
            previous_word, word = word, words[index]
        elif costs[-1] <= CLAUSE_BREAK_COST:  # The filler starts a clause.
            previous_word, word = "", words[index]
        costs.append(_compute_break_cost(previous_word, word, next_word))
    return costs


def _compute_break_cost(previous_word: str, word: str, next_word: str) -> float:
    """Return the cost of ending a line after `word` and starting the next one with `next_word`."""
    first_character = next_word[:1] or " "
    is_mark = unicodedata.category(first_character).startswith("M")
    if first_character in _NON_INITIAL_CHARACTERS or is_mark or word[-1:] in _OPENING_MARKS:
        return _PROHIBITED_COST
    if is_sentence_end(word, next_word):
        return SENTENCE_BREAK_COST
    if word.rstrip(_CLOSING_MARKS).endswith(_CLAUSE_MARKS):
        return CLAUSE_BREAK_COST
    if first_character in _CHINESE_PARTICLES or _HIRAGANA_PATTERN.match(first_character):
        return _WEAK_BOND_COST  # A particle or an inflection of the word before.
    if word[-1] in _CHINESE_PARTICLES or _HIRAGANA_PATTERN.match(word[-1]):
        return _BEFORE_PHRASE_COST
    return _compute_function_word_cost(previous_word, word, next_word)


def _compute_function_word_cost(previous_word: str, word: str, next_word: str) -> float:
    """Return the cost of a break that no punctuation marks."""
    key, next_key = _make_key(word), _make_key(next_word)
    is_capitalised = next_word.istitle() and not next_word.isupper()
    if key in _TITLES or key in _DETERMINERS or key in _PREPOSITIONS or key in _CONJUNCTIONS:
        return _STRONG_BOND_COST
    if is_capitalised and next_key in _OPENERS:  # The model omitted a full stop.
        return CLAUSE_BREAK_COST
    if key in _SUBJECTS or key in _AUXILIARIES:
        return _WEAK_BOND_COST
    if next_key in _CONJUNCTIONS or next_key in _INTERJECTIONS:
        return _BEFORE_CONJUNCTION_COST
    is_name = word[0].isupper() and is_capitalised
    if is_name or next_key in _ENCLITICS or _NUMBER_PARTS.issuperset((key, next_key)):
        return _WEAK_BOND_COST
    if next_key == "of":
        return _BEFORE_OF_COST
    if next_key in _AUXILIARIES:
        return _WEAK_BOND_COST if key in _AMBIGUOUS_SUBJECTS else _BEFORE_PHRASE_COST
    if next_key in _PHRASE_STARTERS:
        return _BEFORE_PHRASE_COST
    is_modifier = (
        key in _MODIFIERS
        or key in _NUMBER_PARTS
        or key[-1:].isdigit()
        or key.endswith("'s")
        or previous_word.lower() in _DETERMINERS  # Often an adjective: "a third class".
    )
    return _WEAK_BOND_COST if is_modifier else NEUTRAL_BREAK_COST


def _make_key(word: str) -> str:
    return word.lower().replace("’", "'").strip(f"{_OPENING_MARKS}{_CLOSING_MARKS}.,;:!?")
