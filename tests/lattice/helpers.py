"""Lattice builders and summaries that the tests of this package share."""

from pathlib import Path

import jiwer
from hypothesis import HealthCheck, settings

import asrlm
from asrlm.lattice.formats.serialisation import serialise_lattice
from tests.helpers import rank_word_sequences

# For Hypothesis tests whose examples can share a fixture, because each overwrites its files.
allow_shared_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def summarise_lattices(lattices):
    """Return each lattice's id and the score of each of its word sequences."""
    return [(lattice.id, rank_word_sequences(lattice)) for lattice in lattices]


def count_word_errors(reference, hypothesis):
    counts = jiwer.process_words(reference, hypothesis)
    return counts.substitutions + counts.deletions + counts.insertions


def make_long_lattice(position_count):
    """Return a lattice in which each second has a likely word, "x", or the two words "y z"."""
    arcs = []
    for index in range(position_count):
        source, middle, target = 2 * index, 2 * index + 1, 2 * index + 2
        arcs += [
            (source, target, f"w{index % 50}", index, index + 1, 0),
            (source, target, "x", index, index + 1, -2),
            (source, middle, "y", index, index + 0.5, -3),
            (middle, target, "z", index + 0.5, index + 1, 0),
        ]
    return asrlm.Lattice.from_arcs(arcs, {"graph": 1})


def write_windows_lines(path, lines):
    """Write the lines with a byte order mark, CRLF line endings and blank lines between them."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\r\n\r\n" for line in lines), "utf-8-sig")


def serialise_lattices(lattices):
    """Return each lattice as JSON, which has every field, for exact comparisons."""
    return list(map(serialise_lattice, lattices))
