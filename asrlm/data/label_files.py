"""Readers for the files in which toolkits list the labels of a CTC model.

A .json file is asrlm's or pyctcdecode's object, a list, or Hugging Face's vocab.json or
tokenizer.json. Any other file has a label on each line, and the number after it tells its kind:

- none: a list in column order, as in ESPnet, NeMo, flashlight and DeepSpeech;
- an id: a symbol table, as in Kaldi, k2, icefall, WeNet and SpeechBrain;
- a count: a fairseq dictionary;
- a score: SentencePiece's .vocab.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from asrlm.utils.errors import InputError, add_error_context
from asrlm.utils.files import JsonValue, PathLike, open_text, read_json, strip_compression_suffix

_MAX_LANGUAGES_IN_MESSAGE = 8
_LANGUAGE_SUFFIX_PATTERN = re.compile(r"(.+\.json):([\w-]+)", re.IGNORECASE)  # vocab.json:tur
_ADVICE_BY_UNREADABLE_SUFFIX = {
    ".model": "pass the .vocab file that SentencePiece wrote with it",
    ".yaml": "pass its tokens.txt or vocab.txt",
}

# Other whitespace, such as the ideographic space, can be a label.
_FIELD_PATTERN = re.compile(r"[^ \t]+")
_INTEGER_PATTERN = re.compile(r"[0-9]{1,18}")
_NUMBER_PATTERN = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")
# Unlike the labels `#`, `#0` and `##ing`, a comment has a space or a letter after its `#`.
_COMMENT_PATTERN = re.compile(r"#+\s+\S|#[^\W\d]")
_DISAMBIGUATION_PATTERN = re.compile(r"#[0-9]+")
_SPEECHBRAIN_ROW_PATTERN = re.compile(r"""(['"])(.*)\1 => ([0-9]+)""")
_SPEECHBRAIN_FOOTER = "=" * 16

_FAIRSEQ_SPECIAL_LABELS = ("<s>", "<pad>", "</s>", "<unk>")  # Its CTC blank is the first.
_FAIRSEQ_OVERWRITE_FLAG = " #fairseq:overwrite"
_FAIRSEQ_PADDING_PATTERN = re.compile(r"madeupword[0-9]+")
_SYMBOL_TABLE_LABELS = frozenset(("<blank>", "<blk>", "<eps>"))  # No fairseq dictionary has them.


class LabelList(NamedTuple):
    """The contents of a label file, as the fields of `Labels`."""

    names: tuple[str, ...]
    blank: int | None = None
    frame_seconds: float | None = None
    model: str | None = None


class _Row(NamedTuple):
    """A line of a text file that holds a label."""

    line_number: int
    fields: list[str]  # The label comes first, unless it is a space with an id.


def read_label_file(path: PathLike) -> LabelList:
    """Return the labels in a file of any kind. `vocab.json:LANGUAGE` selects a language of MMS."""
    language = None
    if match := _LANGUAGE_SUFFIX_PATTERN.fullmatch(os.fspath(path)):
        path, language = match.groups()
    file_name = Path(strip_compression_suffix(path).lower())
    if advice := _ADVICE_BY_UNREADABLE_SUFFIX.get(file_name.suffix):
        raise InputError(f"{path}: not a list of labels; {advice}")
    if file_name.suffix == ".json":
        return _read_json_labels(path, language)

    rows = _read_rows(path)
    if not rows:
        raise InputError(f"{path}: there are no labels")
    last_fields = [row.fields[-1] for row in rows if len(row.fields) > 1]
    numbers = list(filter(_NUMBER_PATTERN.fullmatch, last_fields))
    has_scores = not all(map(str.isdecimal, numbers)) or set(numbers) == {"0"}
    if not numbers or has_scores:  # flashlight lists aliases after a label.
        return LabelList(tuple(row.fields[0] for row in rows))
    pairs = [_parse_numbered_row(row, path) for row in rows]
    if _is_fairseq_dictionary(pairs, file_name.name):
        return _convert_fairseq_dictionary(name for name, _ in pairs)
    with add_error_context(path):
        return _convert_symbol_table(pairs)


def parse_label_mapping(mapping: Mapping[str, JsonValue], language: str | None = None) -> LabelList:
    """Return the labels in a JSON object. `language` selects one of several vocabularies."""
    if isinstance(mapping.get("labels"), list):
        details = (mapping.get(key) for key in ("blank", "frame_seconds", "model"))
        return LabelList(tuple(mapping["labels"]), *details)
    if isinstance(mapping.get("model"), dict) and "vocab" in mapping["model"]:
        return LabelList(_sort_by_id(_list_tokenizer_labels(mapping)))
    if mapping and all(isinstance(value, Mapping) for value in mapping.values()):
        mapping = _select_language(mapping, language)
    return LabelList(_sort_by_id(mapping.items()))


def _read_json_labels(path: PathLike, language: str | None) -> LabelList:
    contents = read_json(path)
    if isinstance(contents, list):
        return LabelList(tuple(contents))
    if not isinstance(contents, dict):
        raise InputError(f"{path}: expected a list of labels, or a mapping of label to id")

    # transformers saves the tokens that it appends, usually <s> and </s>, in a file of their own.
    added_path = Path(path).with_name("added_tokens.json")
    is_flat = all(isinstance(value, int) for value in contents.values())
    if is_flat and Path(path).name == "vocab.json" and added_path.is_file():
        added_ids = read_json(added_path)
        if isinstance(added_ids, dict):
            contents = added_ids | contents
    with add_error_context(path):
        return parse_label_mapping(contents, language)


def _list_tokenizer_labels(tokenizer: Mapping[str, JsonValue]) -> Iterable[tuple[str, JsonValue]]:
    """Return (label, id) for the model and the added tokens of a tokenizer.json."""
    vocabulary = tokenizer["model"]["vocab"]
    try:
        if isinstance(vocabulary, list):  # A unigram model has [label, score] in the order of ids.
            vocabulary = {name: label_id for label_id, (name, _) in enumerate(vocabulary)}
        added_ids = {token["content"]: token["id"] for token in tokenizer.get("added_tokens", ())}
        return {**vocabulary, **added_ids}.items()
    except (KeyError, TypeError, ValueError):
        raise InputError('the tokenizer\'s "vocab" or "added_tokens" is malformed') from None


def _select_language(
    vocabularies: Mapping[str, Mapping[str, JsonValue]], language: str | None
) -> Mapping[str, JsonValue]:
    """Return the vocabulary of `language`, or the only one, from MMS's nested vocab.json."""
    codes = list(vocabularies)
    if language is None and len(codes) == 1:
        return vocabularies[codes[0]]
    if language is not None and language in vocabularies:
        return vocabularies[language]
    examples = ", ".join(map(str, codes[:_MAX_LANGUAGES_IN_MESSAGE]))
    if len(codes) > _MAX_LANGUAGES_IN_MESSAGE:
        examples += f" and {len(codes) - _MAX_LANGUAGES_IN_MESSAGE:,} more"
    if language is not None:
        raise InputError(f"there is no language {language!r}; the languages are {examples}")
    raise InputError(
        f"there are labels for several languages ({examples}); "
        f"select one after the file's name, as in vocab.json:{codes[0]}"
    )


def _sort_by_id(pairs: Iterable[tuple[str, JsonValue]]) -> tuple[str, ...]:
    """Return the labels of (label, id) pairs in column order. The ids must count from 0."""
    names_by_id: dict[int, str] = {}
    for name, label_id in pairs:
        if not isinstance(label_id, int):
            raise InputError(
                f"expected a mapping of label to id, but {name!r:.40} has {label_id!r:.40}"
            )
        if label_id in names_by_id:
            raise InputError(f"{names_by_id[label_id]!r} and {name!r} both have the id {label_id}")
        names_by_id[label_id] = name
    ids = range(len(names_by_id))
    for label_id in ids:
        if label_id not in names_by_id:
            raise InputError(
                f"no label has the id {label_id}; the ids must be 0 to {ids[-1]}, each once"
            )
    return tuple(names_by_id[label_id] for label_id in ids)


def _read_rows(path: PathLike) -> list[_Row]:
    """Return the lines that hold a label. A line with a single space is the label " "."""
    rows = []
    has_comments = False
    with open_text(path) as file:
        for line_number, line in enumerate(file, 1):
            line = line.rstrip("\n").removesuffix(_FAIRSEQ_OVERWRITE_FLAG)
            if line == _SPEECHBRAIN_FOOTER:
                break
            fields = [line] if line == " " else _FIELD_PATTERN.findall(line)
            is_numbered = len(fields) == 2 and _NUMBER_PATTERN.fullmatch(fields[1])
            if match := _SPEECHBRAIN_ROW_PATTERN.fullmatch(line):
                rows.append(_Row(line_number, [match[2], match[3]]))
            elif _COMMENT_PATTERN.match(line) and not is_numbered:
                has_comments = True
            elif fields:
                rows.append(_Row(line_number, fields))
    if has_comments:  # In DeepSpeech's alphabet.txt, `#` is an empty comment and `\#` the label.
        rows = [row for row in rows if row.fields != ["#"]]
    return [row._replace(fields=["#"]) if row.fields == ["\\#"] else row for row in rows]


def _parse_numbered_row(row: _Row, path: PathLike) -> tuple[str, int]:
    """Return a row's label, and its id or count. A row with only a number is the label " "."""
    if len(row.fields) > 2 or not _INTEGER_PATTERN.fullmatch(row.fields[-1]):
        raise InputError(
            f"{path}, line {row.line_number}: expected a label and its id, as on other lines, "
            f"got {' '.join(row.fields)!r:.40}"
        )
    return row.fields[0] if len(row.fields) == 2 else " ", int(row.fields[-1])


def _is_fairseq_dictionary(pairs: Sequence[tuple[str, int]], file_name: str) -> bool:
    """Return whether the numbers of (label, number) pairs are counts rather than ids."""
    if not _SYMBOL_TABLE_LABELS.isdisjoint(name for name, _ in pairs):
        return False
    numbers = [number for _, number in pairs]
    is_descending = all(left >= right for left, right in pairwise(numbers))
    is_named_dictionary = file_name.startswith("dict")
    if sorted(numbers) == list(range(len(numbers))):
        return False
    if sorted(numbers) == list(range(1, len(numbers) + 1)):
        return is_descending and is_named_dictionary
    return is_descending or is_named_dictionary


def _convert_fairseq_dictionary(names: Iterable[str]) -> LabelList:
    """Return the labels after the four that fairseq implies. Its padding becomes special labels."""
    names = (f"<{name}>" if _FAIRSEQ_PADDING_PATTERN.fullmatch(name) else name for name in names)
    return LabelList((*_FAIRSEQ_SPECIAL_LABELS, *names), blank=0)


def _convert_symbol_table(pairs: Sequence[tuple[str, int]]) -> LabelList:
    """Return the labels of (label, id) pairs, without Kaldi's disambiguation symbols."""
    blank = None
    has_blank = not _SYMBOL_TABLE_LABELS.isdisjoint(name for name, _ in pairs)
    if min(label_id for _, label_id in pairs) == 1 and not has_blank:
        blank = 0  # ESPnet's and EESEN's units.txt leave this id to the blank.
        pairs = [("<blank>", blank), *pairs]
    names = list(_sort_by_id(pairs))
    while names and _DISAMBIGUATION_PATTERN.fullmatch(names[-1]):
        names.pop()
    return LabelList(tuple(names), blank)
