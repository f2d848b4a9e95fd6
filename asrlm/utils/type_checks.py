"""Checks for arguments whose wrong type would give a plausible result or an obscure exception.

A string is iterable, so it passes for a list of one-letter texts, and a file's name for a sentence.
"""

import os
from collections.abc import Iterable, Iterator
from typing import TypeVar

from asrlm.utils.errors import InputError

PATH_TYPES = (str, os.PathLike)

_Item = TypeVar("_Item")
_Types = type | tuple[type, ...]


def check_type(value: object, expected_types: _Types, name: str, hint: str = "") -> None:
    """Raise InputError, which ends with `hint`, unless parameter `name` has an expected type."""
    if not isinstance(value, expected_types):
        cause = (
            f"`{name}` must be of type {_format_types(expected_types)}, got {_format_value(value)}"
        )
        raise InputError(f"{cause}; {hint}" if hint else cause)


def check_text(text: str, name: str) -> str:
    """Return `text`, or raise InputError if it is not a string or is the name of a file."""
    check_type(text, str, name, "pass the text itself, as one string")
    if " " not in text and "." in text and os.path.isfile(text):
        raise InputError(f"`{name}` takes text, but {text} is a file; read it and pass its text")
    return text


def iter_checked(values: Iterable[_Item], item_types: _Types, name: str) -> Iterator[_Item]:
    """Yield the items of the parameter `name`, which must be a collection of `item_types`."""
    expected = f"`{name}` must be a list of {_format_types(item_types)}"
    if isinstance(values, (*PATH_TYPES, bytes)) or not isinstance(values, Iterable):
        raise InputError(f"{expected}, got {_format_value(values)}")
    for value in values:
        if not isinstance(value, item_types):
            raise InputError(f"{expected}, but it contains {_format_value(value)}")
        yield value


def to_list(values: Iterable[_Item], item_types: _Types, name: str) -> list[_Item]:
    """Return the items of `iter_checked`, so that an iterator can be used more than once."""
    return list(iter_checked(values, item_types, name))


def _format_types(types: _Types) -> str:
    return " or ".join(kind.__name__ for kind in (types if isinstance(types, tuple) else [types]))


def _format_value(value: object) -> str:
    """Return the value's type, and the start of the value if it is a string or a path."""
    type_name = type(value).__name__
    if isinstance(value, PATH_TYPES):
        return f"the {type_name} {os.fspath(value)[:60]!r}"
    return f"a value of type {type_name}"
