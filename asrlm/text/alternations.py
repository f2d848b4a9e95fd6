"""Parsing of sclite's alternations, `{ a / b / @ }`, in which `@` is the empty branch.

A text becomes a sequence of slots, each a list of alternative texts. Plain text is a slot with
one alternative.
"""

import re

from asrlm.text.normalisation import ALTERNATIVES_PATTERN, NULL_WORD_PATTERN
from asrlm.utils.errors import InputError

_MAX_EXPANSIONS = 1000  # Texts that one pair of braces can expand to.


def parse_alternations(raw_text: str) -> list[list[str]]:
    """Return the alternative texts of each slot. Nested alternations are fully expanded."""
    if not ALTERNATIVES_PATTERN.search(raw_text):
        return [[raw_text]]
    slots: list[list[str]] = []
    # For each unclosed brace, its slash-separated branches; for each branch, its expansions.
    open_groups: list[list[list[str]]] = []
    for token in re.split(r"([{}])", raw_text):
        if token == "{":
            open_groups.append([[""]])
            continue
        if token == "}":
            if not open_groups:
                raise InputError("the text has an unmatched }")
            branches = [_flatten_group(open_groups.pop())]
        elif open_groups:
            branches = [[NULL_WORD_PATTERN.sub("", text)] for text in token.split("/")]
        else:
            branches = [[token]]

        if open_groups:
            _extend_group(open_groups[-1], branches)
        else:
            slots += branches
    if open_groups:
        raise InputError("the text has an unmatched {")
    return slots


def _flatten_group(group: list[list[str]]) -> list[str]:
    """Return all expansions of a closed group. A tag such as `{cough}` has one, with its braces."""
    expansions = [text for branch in group for text in branch]
    if len(expansions) > 1:
        return expansions
    return ["{" + expansions[0].strip() + "}"]


def _extend_group(group: list[list[str]], branches: list[list[str]]) -> None:
    """Continue the last branch of `group` with the first of `branches`, and append the others."""
    group[-1] = [f"{prefix} {suffix}" for prefix in group[-1] for suffix in branches[0]]
    group.extend(branches[1:])
    if sum(map(len, group)) > _MAX_EXPANSIONS:
        raise InputError(f"an alternation has over {_MAX_EXPANSIONS:,} expansions")
