"""Reader and writer for files of JSON documents, which hold asrlm's lattices or N-best lists."""

import re
from collections.abc import Iterable, Iterator
from itertools import count

from asrlm.lattice.formats.base import FormatReadOptions, FormatWriter, LatticeFile
from asrlm.lattice.formats.common import LatticeOrError, abbreviate_id, check_utf8
from asrlm.lattice.formats.native import deserialise_lattice
from asrlm.lattice.formats.nbest_json import parse_nbest_entry
from asrlm.lattice.formats.nbest_layouts import convert_nbest_entry, split_collection
from asrlm.lattice.formats.serialisation import serialise_lattice
from asrlm.lattice.lattice import Lattice
from asrlm.text.normalisation import to_field
from asrlm.utils.errors import InputError, add_error_context
from asrlm.utils.files import parse_json

_OBJECT_START = re.compile(r'\s*\{\s*("|\}|$)')
# A line with one of these keys starts a document, even after a truncated one.
_DOCUMENT_KEY = re.compile(r'"(format|hyps)"')
_ARRAY_START = re.compile(r"\s*\[\s*(\{|$)")


class JsonLatticeReader:
    """Reads asrlm's lattices and N-best lists, which can be mixed in one file."""

    def matches_head(self, head: str) -> bool:
        """Return whether the file starts with a JSON object, or an array of them."""
        return bool(_OBJECT_START.match(head) or _ARRAY_START.match(head))

    def read(self, source: LatticeFile, options: FormatReadOptions) -> Iterator[LatticeOrError]:
        """Yield a lattice or an error for each utterance. Those without ids are numbered from 1."""
        documents: Iterable[tuple[int, str]] = _split_documents(source.open_text())
        if _ARRAY_START.match(source.head):
            documents = [(1, source.open_text().read())]
        nbest_ids: set[str] = set()
        utterance_numbers = count(1)
        for line_number, text in documents:
            try:
                document = parse_json(text, source.name, line_number)
            except InputError as error:
                next(utterance_numbers)
                yield error
                continue
            collection = split_collection(document)
            for key, entry in collection or [("", document)]:
                number = str(next(utterance_numbers))
                position = (
                    f"entry {abbreviate_id(key) or number}" if collection else f"line {line_number}"
                )
                try:
                    with add_error_context(f"{source.name}, {position}"):
                        yield _convert_document(entry, key or number, nbest_ids)
                except InputError as error:
                    yield error


class JsonLatticeWriter(FormatWriter):
    """Writes lattices in asrlm's format, which preserves every field."""

    def format_lattice(self, lattice: Lattice) -> str:
        """Return the lattice's JSON document."""
        return serialise_lattice(lattice)


def _split_documents(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield the first line number and the text of each JSON document, without parsing it.

    A document is one line enclosed in braces, or else runs until the next unindented "{" that
    is not an element of an array.
    """
    document_lines: list[str] = []
    first_line_number = 0  # 0 before the first document.
    is_complete = expects_element = False
    for line_number, line in enumerate(lines, 1):
        text = line.strip()
        is_element = expects_element and not _DOCUMENT_KEY.search(line)
        starts_object = line.startswith("{") and not is_element
        if text and (not first_line_number or is_complete or starts_object):
            if first_line_number:
                yield first_line_number, "".join(document_lines).rstrip()
            document_lines = []
            first_line_number = line_number
            is_complete = text.startswith("{") and text.endswith("}")
        expects_element = text.endswith(("[", "},"))
        document_lines.append(line)
    yield first_line_number, "".join(document_lines).rstrip()


def _convert_document(document: object, default_id: str, nbest_ids: set[str]) -> Lattice:
    """Return the document's lattice. An N-best list's id must be new, and is added to the set."""
    if not isinstance(document, dict):
        raise InputError("expected one JSON object for each utterance")
    if "format" in document or "arcs" in document:
        lattice = deserialise_lattice(document)
    else:
        lattice = parse_nbest_entry(convert_nbest_entry(document, default_id))
        if lattice.id in nbest_ids:
            raise InputError(f"the id {to_field(lattice.id)} occurs twice")
        nbest_ids.add(lattice.id)
    check_utf8([lattice.id, lattice.reference or "", *lattice.words, *lattice.weights])
    check_utf8([*lattice.display_forms.forms.values(), *(lattice.before_rescoring or ())])
    return lattice
