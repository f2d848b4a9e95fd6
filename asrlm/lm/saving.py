"""Validating the output path of a language model before it is built, and saving an n-gram."""

import logging
from collections.abc import Iterable

from asrlm.lm.ngram.arpa_writer import is_arpa_path
from asrlm.lm.ngram.model import NgramLM
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, check_writable

log = logging.getLogger(__name__)


def check_lm_output(
    path: PathLike, input_paths: Iterable[PathLike | None], *, is_arpa_compatible: bool
) -> None:
    """Raise InputError if a model cannot be saved to `path`, or would overwrite an input.

    `is_arpa_compatible` is whether the model will be an unquantised n-gram, which is all that an
    ARPA file can store. None in `input_paths` is skipped.
    """
    check_writable(path, inputs=filter(None, input_paths))
    if is_arpa_path(path) and not is_arpa_compatible:
        raise InputError(f"{path}: ARPA holds only unquantised n-grams; choose another file name")


def save_ngram(lm: NgramLM, path: PathLike, *, quantise: bool) -> None:
    """Save `lm`, with 8-bit values if `quantise`, and log its size."""
    saved_lm = lm.quantised() if quantise else lm
    saved_lm.save(path)
    log.info("Wrote %s %r", path, lm)
