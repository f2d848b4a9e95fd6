"""The languages of a multilingual model such as MMS, which has an adapter for each.

An adapter is a small file of weights, `adapter.LANGUAGE.safetensors`, that includes the output
layer. The model's vocab.json maps each language's code to its vocabulary.
"""

from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path

from asrlm.utils.errors import InputError
from asrlm.utils.files import read_json

_MAX_SUGGESTION_COUNT = 8


def read_vocabularies(directory: Path) -> dict[str, dict[str, int]]:
    """Return the token ids of each language. The result is empty for a model without adapters."""
    path = directory / "vocab.json"
    entries = read_json(path) if path.exists() else None
    if not isinstance(entries, dict):
        return {}
    return {code: token_ids for code, token_ids in entries.items() if isinstance(token_ids, dict)}


def select_language(model_name: str, language: str, codes: Collection[str]) -> str:
    """Return the one of `codes` that equals `language` in any letter case, or raise InputError."""
    if not codes:
        raise InputError(f"{model_name}: the model has no language adapters; omit `language`")
    requested_code = language.lower()
    for code in codes:
        if code.lower() == requested_code:
            return code
    # A prefix finds "fra" for "fr", and "cmn-script_simplified" for "cmn".
    suggestions = [code for code in sorted(codes) if code.startswith(requested_code)]
    if not suggestions:
        suggestions = get_close_matches(requested_code, codes, _MAX_SUGGESTION_COUNT, cutoff=0)
    raise InputError(
        f"{model_name}: the model has no adapter for `language={language!r}`; its vocab.json has "
        f"{len(codes):,} codes, such as {', '.join(suggestions[:_MAX_SUGGESTION_COUNT])}"
    )
