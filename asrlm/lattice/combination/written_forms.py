"""The case, punctuation and digits of the words that win the vote.

Votes are cast for keys, which have none of these. A word is written as a system wrote it, and the
marks between two words are those of a system that has words in both slots.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from asrlm.lattice.combination.slots import SystemWord, VotingSlot
from asrlm.text.case import detect_case_language, has_mixed_case
from asrlm.text.punctuation import (
    capitalise_word,
    decapitalise_word,
    ends_sentence,
    remove_stray_marks,
    split_final_marks,
)

# Of the most punctuated system's marks, the fraction that makes another a source of punctuation.
_MIN_MARK_FRACTION = 0.5


def restore_written_forms(
    slots: Sequence[VotingSlot], texts: Sequence[str], separator: str
) -> list[VotingSlot]:
    """Return the slots with the best key of each in its final form. `texts` has each system's."""
    punctuating_systems = _find_punctuating_systems(texts)
    system_order = list(dict.fromkeys([*punctuating_systems, *range(len(texts))]))
    slots = list(_join_spoken_words(slots, system_order))
    word_indices = [index for index, slot in enumerate(slots) if slot.best_key]
    leading_text = texts[system_order[0]]
    is_cased = bool(separator) and has_mixed_case(leading_text)
    language = detect_case_language(leading_text)
    lower_case_words = {word for text in texts for word in text.split()} if is_cased else set()
    final_marks = split_final_marks(leading_text.rpartition(" ")[2])[1]
    last_punctuated_index = max(
        (
            index
            for index, slot in enumerate(slots)
            if slot.system_words.keys() & punctuating_systems
        ),
        default=len(slots),
    )

    previous_word = ""
    for index, next_index in zip(word_indices, [*word_indices[1:], len(slots)], strict=False):
        slot = slots[index]
        source = _find_source(slot, system_order)
        word = source.text if source else slot.forms[slot.best_key]
        marks = _find_marks(slots, index, next_index, punctuating_systems)
        if next_index == len(slots) and marks is None:
            marks = final_marks
        elif index >= last_punctuated_index and next_index < len(slots):
            marks = ""  # The final marks move to the end of the words that another system adds.
        if marks is not None:
            word = remove_stray_marks(split_final_marks(word)[0] + marks)
        if is_cased and ends_sentence(previous_word):
            if previous_word or not leading_text[:1].islower():
                word = capitalise_word(word, language)
        elif is_cased and source and source.starts_sentence:
            word = decapitalise_word(word, lower_case_words, language)
        slots[index] = replace(slot, forms={**slot.forms, slot.best_key: word})
        previous_word = word
    return slots


def _find_punctuating_systems(texts: Sequence[str]) -> list[int]:
    """Return, in order, the systems whose punctuation can be used."""
    mark_counts = [sum(bool(split_final_marks(word)[1]) for word in text.split()) for text in texts]
    min_count = max(1.0, _MIN_MARK_FRACTION * max(mark_counts))
    return [system for system, count in enumerate(mark_counts) if count >= min_count]


def _find_source(slot: VotingSlot, system_order: Sequence[int]) -> SystemWord | None:
    """Return the first system's word that is the slot's best key alone, if there is one."""
    words = filter(None, map(slot.system_words.get, system_order))
    return next((word for word in words if word.keys == (slot.best_key,)), None)


def _find_marks(
    slots: Sequence[VotingSlot], index: int, next_index: int, systems: Sequence[int]
) -> str | None:
    """Return the marks between the words of two slots, or None if no system has a word there.

    The best source is a system that also has a word at `next_index`. Its words that lost the vote
    in between count too, so a full stop outlives a deleted word.
    """
    fallback = None
    for system in systems:
        words = [slot.system_words.get(system) for slot in slots[index:next_index]]
        if not any(words):
            continue
        # `24.` has its full stop after "four" alone.
        texts = [word.text for word in words if word and word.key_index == len(word.keys) - 1]
        marked_text = next(filter(ends_sentence, texts), texts[-1] if texts else "")
        marks = split_final_marks(marked_text)[1]
        if next_index == len(slots) or system in slots[next_index].system_words:
            return marks
        if fallback is None:
            fallback = marks
    return fallback


def _join_spoken_words(
    slots: Sequence[VotingSlot], system_order: Sequence[int]
) -> Iterator[VotingSlot]:
    """Yield the slots, with one slot for `24` where "twenty" and "four" have both won."""
    index = 0
    while index < len(slots):
        span = _find_written_span(slots, index, system_order)
        yield _join_slots(slots[index : index + span]) if span > 1 else slots[index]
        index += span


def _find_written_span(slots: Sequence[VotingSlot], start: int, system_order: Sequence[int]) -> int:
    """Return the number of slots from `start` that spell one word of the first system here."""
    word = next(filter(None, map(slots[start].system_words.get, system_order)), None)
    if word is None or word.key_index or not slots[start].best_key:
        return 1
    remaining_keys = list(word.keys)
    for index in range(start, len(slots)):
        key = slots[index].best_key
        if key and key != remaining_keys.pop(0):
            break
        if not remaining_keys:
            return index + 1 - start
    return 1


def _join_slots(slots: Sequence[VotingSlot]) -> VotingSlot:
    """Return one slot for a phrase. It has the votes of the phrase's least certain word."""
    words = [slot for slot in slots if slot.best_key]
    keys = [slot.best_key for slot in words]
    weakest = min(range(len(words)), key=lambda index: words[index].votes[keys[index]])
    votes = {
        " ".join(filter(None, [*keys[:weakest], key, *keys[weakest + 1 :]])): vote
        for key, vote in words[weakest].votes.items()
    }
    phrase = " ".join(keys)
    system_words = {}
    for slot in slots:  # Of a system that spells the phrase out, the last word has the marks.
        for system, word in slot.system_words.items():
            is_phrase = word.keys == tuple(keys)
            system_words[system] = word._replace(keys=(phrase,), key_index=0) if is_phrase else word
    return VotingSlot(
        votes, {key: key for key in votes}, system_words, words[0].start, words[-1].end
    )
