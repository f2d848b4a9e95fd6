"""The text sources of the bundled English LMs, and their conversion to spoken form."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import asrlm
from asrlm.utils.files import open_text


class Source(NamedTuple):
    """One corpus of the training text."""

    pattern: str  # Its files, relative to the text directory.
    component: str  # The n-gram that it is a part of. The components are interpolated.
    sample_sizes: tuple[int, int]  # Thousands of words in each of the LSTM's two fine-tunings.


SOURCES = {
    "books": Source("books/*.txt.xz", "books", (2600, 140)),
    "au-pm": Source("modern/au-pm.txt.bz2", "speeches", (1000, 40)),
    "congressional-record": Source("modern/congressional-record.txt.bz2", "speeches", (700, 30)),
    "fomc": Source("modern/fomc.txt.bz2", "hearings", (250, 10)),
    "uk-covid-inquiry": Source("modern/uk-covid-inquiry.txt.bz2", "hearings", (300, 10)),
    "uk-post-office": Source("modern/uk-post-office-inquiry.txt.bz2", "hearings", (200, 10)),
    "white-house-2009-17": Source("modern/white-house-2009-17.txt.bz2", "hearings", (200, 0)),
    "white-house-2021-25": Source("modern/white-house-2021-25.txt.bz2", "hearings", (400, 20)),
    "wikinews": Source("modern/wikinews.txt.bz2", "articles", (1600, 70)),
    "self-dialogue": Source("modern/self-dialogue.txt.bz2", "chat", (900, 60)),
    "openstax": Source("modern/openstax.txt.bz2", "articles", (600, 20)),
    "icsi": Source("modern/icsi.txt.bz2", "meetings", (600, 50)),
    "medical-dialogue": Source("modern/medical-dialogue.txt.bz2", "service", (250, 40)),
    "taskmaster4": Source("modern/taskmaster4.txt.bz2", "service", (110, 30)),
    "medquad": Source("modern/medquad.txt.bz2", "articles", (50, 0)),
}

# A segment of speech can hold several sentences, and can start or end inside one.
_JOINED_SENTENCE_FRACTION = 0.4
_SPLIT_WORD_FRACTION = 0.01

# reStructuredText such as :abbr:`ARQ (Audit Record Query)`. Group 1 is the part that was spoken.
_ROLE_PATTERN = re.compile(r":[a-z]+:`([^`(]*)(?:\([^`]*\))?`")
_SPACE, _NEWLINE = b" \n"


def write_spoken_text(source: Source, text_directory: Path, output_path: Path) -> None:
    """Write a source as lower-case spoken words, with one sentence on each line."""
    lines = _read_lines(sorted(text_directory.glob(source.pattern)))
    corpus = asrlm.Corpus.from_lines(lines, language="en")
    output_path.write_text("".join(f"{sentence}\n" for sentence in corpus.sentences()))


def _read_lines(paths: list[Path]) -> Iterator[str]:
    for path in paths:
        with open_text(path) as file:
            yield from _ROLE_PATTERN.sub(r"\1", file.read()).splitlines()


def resegment_text(text: bytes, rng: np.random.Generator) -> bytes:
    """Return lines of words with some line breaks removed and others added, as pauses fall."""
    characters = np.frombuffer(text, np.uint8).copy()
    line_breaks = np.flatnonzero(characters == _NEWLINE)[:-1]
    spaces = np.flatnonzero(characters == _SPACE)
    characters[line_breaks[rng.random(len(line_breaks)) < _JOINED_SENTENCE_FRACTION]] = _SPACE
    characters[spaces[rng.random(len(spaces)) < _SPLIT_WORD_FRACTION]] = _NEWLINE
    return characters.tobytes()
