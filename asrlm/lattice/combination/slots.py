"""The confusion network of one system, in terms that can be compared with those of another."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from asrlm.data.transcript import Transcript
from asrlm.lattice.confusion import Slot
from asrlm.lattice.lattice import Lattice
from asrlm.text.normalisation import make_variant_key
from asrlm.text.punctuation import ends_sentence
from asrlm.text.verbalisation.readings import list_readings

NO_WORD = ""

_MIN_CONFIDENCE = 1e-3  # A transcript's word always has some vote.
# A system can write five spoken digits as `77,932`, so a number is also read without separators.
_THOUSANDS_SEPARATOR = re.compile(r",(?=\d{3})")

# What a system recognised: a lattice or N-best list, words with confidences, or plain text.
SystemOutput = Lattice | Transcript | str


class SystemWord(NamedTuple):
    """The word that a system's own transcript has in a slot."""

    text: str  # As written, with its punctuation.
    keys: tuple[str, ...]  # Its keys in consecutive slots: ("twenty", "four") for `24`.
    key_index: int  # The index in `keys` of this slot.
    starts_sentence: bool


@dataclass(frozen=True)
class VotingSlot:
    """One position of a transcript, with the votes of the systems that have been aligned to it.

    A word is identified by its key, which has no case and no outer punctuation.
    """

    # The sum over the systems of weight times probability, by key. A system's probabilities add up
    # to less than 1 if it may be wrong but has no alternative.
    votes: Mapping[str, float]
    forms: Mapping[str, str]  # A written form of each key.
    system_words: Mapping[int, SystemWord]  # By the index of each system that has a word here.
    start: float  # In seconds. Both times are 0 if no system has any.
    end: float

    @property
    def best_key(self) -> str:
        """The key with the most votes. A tie goes to the earliest system."""
        return max(self.votes, key=self.votes.__getitem__)


def build_system_slots(output: SystemOutput) -> list[Slot]:
    """Return a system's confusion network. That of a transcript has one word in each slot."""
    if isinstance(output, str):
        return [Slot(0.0, 0.0, {word: 1.0}) for word in output.split()]
    if isinstance(output, Transcript):
        return [
            Slot(word.start, word.end, {word.text: max(word.confidence, _MIN_CONFIDENCE)})
            for word in output.words
        ]
    return output.confusion_network().slots


def get_best_word(slot: Slot) -> str:
    """Return the written word with the highest posterior, which may be NO_WORD."""
    return next(iter(slot.words))


def make_key(word: str) -> str:
    """Return the key under which `word` receives votes."""
    return make_variant_key(word) or word


def iter_voting_slots(
    slots: Sequence[Slot], system_index: int, weight: float, other_keys: Container[str]
) -> Iterator[VotingSlot]:
    """Yield the votes of one system. `other_keys` has the best words of the other systems.

    A written word that another system spells out takes a slot for each spoken word. Otherwise `24`
    and `twenty four` would compete, and could be mixed into `twenty 24`.
    """
    previous_word = ""
    for slot in slots:
        best_word = get_best_word(slot)
        (_, best_probability), *alternatives = slot.words.items()
        keys = _select_keys(best_word, other_keys)
        step = (slot.end - slot.start) / len(keys)
        for key_index, key in enumerate(keys):
            votes = {key: weight * best_probability}
            forms = {key: best_word if len(keys) == 1 and key == make_key(best_word) else key}
            for word, probability in alternatives:
                alternative_key = make_key(word) if key_index == 0 else NO_WORD
                votes[alternative_key] = votes.get(alternative_key, 0.0) + weight * probability
                forms.setdefault(alternative_key, word if alternative_key else NO_WORD)
            system_word = SystemWord(best_word, keys, key_index, ends_sentence(previous_word))
            system_words = {system_index: system_word} if best_word else {}
            start = slot.start + key_index * step
            yield VotingSlot(votes, forms, system_words, start, start + step)
        previous_word = best_word or previous_word


def _select_keys(word: str, other_keys: Container[str]) -> tuple[str, ...]:
    """Return the reading of `word` that agrees most with `other_keys`, or else its own key."""
    readings = [
        reading
        for reading in (*list_readings(word), *list_readings(_THOUSANDS_SEPARATOR.sub("", word)))
        if any(key in other_keys for key in reading)
    ]
    if not readings:
        return (make_key(word),)
    return min(readings, key=lambda reading: sum(key not in other_keys for key in reading))
