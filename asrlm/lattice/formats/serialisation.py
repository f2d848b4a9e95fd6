"""Serialisation of a lattice to asrlm's JSON formats: a whole lattice, or an N-best list.

A lattice is one JSON object: a header, then "arcs" with one arc on each line:
[source, target, word or "", start seconds, end seconds, unweighted scores in "columns" order].

Decoding commands import this module at start-up, so it is separate from the readers, which need
msgspec.
"""

import json
from typing import Any

import numpy as np

from asrlm.data.display_forms import DisplayForms
from asrlm.lattice.lattice import Lattice

FORMAT_NAME = "asrlm-lattice"
FORMAT_VERSION = 1
LATTICE_SUFFIX = ".lattice.json"

# Fields of Lattice that the header includes only if they differ from these defaults.
_OPTIONAL_FIELDS = {
    "temperature": 1.0,
    "imported": False,
    "reference": None,
    "before_rescoring": None,
    "counts_spoken_words": False,
    "origin": None,
}
# Scores that a hypothesis also has under the key that other toolkits use.
_CONVENTIONAL_KEYS = {"acoustic": "acoustic", "ngram": "lm"}

_encode_json = json.JSONEncoder(ensure_ascii=False).encode


def build_header(lattice: Lattice) -> dict[str, object]:
    """Return the JSON fields of everything in the lattice except its arcs and alignments."""
    header: dict[str, object] = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "id": lattice.id,
        "model": lattice.model,
        "ngram": lattice.ngram,  # The n-gram LM's fingerprint.
        "weights": dict(lattice.weights),
        "word_bonus": lattice.word_bonus,
    }
    header["columns"] = list(lattice.weights)  # Keeps the order if a tool sorts the weights' keys.
    return header | _build_optional_fields(lattice)


def _build_optional_fields(lattice: Lattice) -> dict[str, object]:
    """Return the JSON fields that a file has only if they differ from their defaults."""
    fields: dict[str, object] = {}
    display_forms = lattice.display_forms.restrict_to_words(lattice.words)
    if display_forms != DisplayForms():
        # "printing" and "space" are the stored names of `display_forms` and its `separator`.
        fields["printing"] = {"space": display_forms.separator, "forms": display_forms.forms}
    for name, default in _OPTIONAL_FIELDS.items():
        if (value := getattr(lattice, name)) != default:
            fields[name] = value
    return fields


def serialise_lattice(lattice: Lattice) -> str:
    """Return the lattice as a JSON document that ends in a newline."""
    header = build_header(lattice)
    if lattice.alignments:
        header["alignments"] = lattice.alignments.to_pairs()
    columns = [column.tolist() for column in lattice.arcs]
    arc_lines = ",\n".join(
        _encode_json([source, target, lattice.words[word], *times, *scores])
        for source, target, word, times, scores in zip(*columns, strict=True)
    )
    unclosed_header = _encode_json(header).removesuffix("}")
    return f'{unclosed_header}, "arcs": [\n{arc_lines}\n]}}\n'


def build_nbest_entry(lattice: Lattice, n: int, reference: str | None = None) -> dict[str, Any]:
    """Return one line of an N-best file: the `n` best texts, with all that rescoring needs.

    `reference` overrides the lattice's reference transcript.
    """
    optional_fields = _build_optional_fields(lattice)
    stored_reference = optional_fields.pop("reference", None)
    metadata = {
        "ref": stored_reference if reference is None else reference,
        "model": lattice.model,
        "ngram": lattice.ngram,
    }
    return {
        "id": lattice.id,
        **{key: value for key, value in metadata.items() if value is not None},
        **optional_fields,
        "weights": dict(lattice.weights),
        "word_bonus": lattice.word_bonus,
        "hyps": _build_hypotheses(lattice, n),
    }


def _build_hypotheses(lattice: Lattice, n: int) -> list[dict[str, object]]:
    """Return the text and scores of the `n` best paths, and any words that the text hides."""
    transcripts, paths = zip(*lattice.find_nbest_with_arcs(n), strict=True)
    path_arcs = np.concatenate(paths)
    path_offsets = np.cumsum([0, *map(len, paths[:-1])])
    total_scores = np.add.reduceat(lattice.weighted_scores[path_arcs], path_offsets).tolist()
    score_rows = np.add.reduceat(lattice.arcs.scores[path_arcs], path_offsets).tolist()
    conventional_keys = [item for item in _CONVENTIONAL_KEYS.items() if item[0] in lattice.weights]
    hypotheses = []
    has_display_forms = lattice.display_forms != DisplayForms()
    for transcript, path, total_score, score_row in zip(
        transcripts, paths, total_scores, score_rows, strict=True
    ):
        named_scores = dict(zip(lattice.weights, score_row, strict=True))
        conventional_scores = {key: named_scores[name] for name, key in conventional_keys}
        hypothesis = {"text": transcript.text, "score": total_score, **conventional_scores}
        if has_display_forms:
            words = lattice.get_path_words(path)
            if " ".join(words) != transcript.text:
                hypothesis["spoken_words"] = words
        hypotheses.append(hypothesis | {"scores": named_scores})
    return hypotheses
