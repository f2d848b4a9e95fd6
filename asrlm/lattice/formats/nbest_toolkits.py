"""Readers for other toolkits' N-best lists. Each list is converted to asrlm's N-best entry first.

ESPnet  A directory `Nbest_recog` for each rank N, with the tables `text` and `score`.
Kaldi   The tables that `nbest-to-linear` writes, keyed by `ID-RANK`: words and two costs.
NeMo    One file of `text<TAB>score` lines, with no ids and equally many lines for each utterance.

A table is a file of `KEY value` lines. An entry is `{"id": ..., "hyps": [{"text": ...}, ...]}`,
best first, with scores that are higher for better hypotheses, so Kaldi's costs are negated.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from rapidfuzz.distance import Levenshtein

from asrlm.data.kaldi_tables import parse_kaldi_table, read_kaldi_table
from asrlm.lattice.formats.base import FormatReadOptions, LatticeFile
from asrlm.lattice.formats.common import check_utf8, quote_excerpt, replace_markers
from asrlm.lattice.formats.kaldi_builder import DEFAULT_KALDI_LM_WEIGHT
from asrlm.lattice.formats.nbest_json import parse_nbest_entry
from asrlm.lattice.formats.symbols import SymbolTable
from asrlm.lattice.lattice import MAX_MAGNITUDE, Lattice
from asrlm.records.record import is_majority
from asrlm.utils.errors import InputError, add_error_context
from asrlm.utils.files import STANDARD_STREAM, PathLike, strip_compression_suffix

_NumberedLine = tuple[int, str]  # The line number, from 1, and the text.
# By utterance id and then by rank, each hypothesis as an element of an N-best entry's "hyps".
_RankedHypotheses = dict[str, dict[int, dict[str, object]]]

_ESPNET_RANK_DIRECTORY = re.compile(r"(\d+)best_recog", re.A)
_ESPNET_JOB_GLOBS = ("", "output.*/", "logdir/output.*/")
_TENSOR = re.compile(r"tensor\(\[?([^,)\]]*).*\)")

_KALDI_KEY = re.compile(r"(\S+)-([1-9]\d{0,8})", re.A)
# The names that Kaldi's scripts, and those built on them, give to each table, by preference.
_KALDI_TABLE_NAMES = {
    "words": ("words_text", "words", "text", r"transcript.*", r".*\.tra"),
    "graph": (r"lmwt\.withlm", "lmwt", r"(lm|graph)[-_.]?costs?"),
    "acoustic": ("acwt", r"(ac|am|acoustic)[-_.]?costs?"),
}
_MAX_ID_DIGITS = 12  # Enough to reject a longer id, which `int` might refuse to convert.
# Unrelated sentences have a quarter of their characters in common, and rival hypotheses most.
_MIN_HYPOTHESIS_SIMILARITY = 0.4
_MIN_COMPARED_CHARACTERS = 10

_NEMO_LINE = re.compile(r"[^\t]*\t *(-\d+|-?\d*\.\d+)(e[-+]?\d+)?\s*", re.I)
_MIN_SCORE_INCREASES = 5  # The evidence needed to infer the list size from the scores alone.


def is_espnet_rank_directory(path: PathLike) -> bool:
    """Return whether `path` is a directory named like `1best_recog`."""
    return bool(_ESPNET_RANK_DIRECTORY.fullmatch(Path(path).name)) and Path(path).is_dir()


def find_espnet_rank_directories(path: PathLike) -> list[Path]:
    """Return the `Nbest_recog` directories of one job, or of all jobs of a decoding directory."""
    return sorted(
        directory
        for job_glob in _ESPNET_JOB_GLOBS
        for directory in Path(path).glob(f"{job_glob}*best_recog")
        if is_espnet_rank_directory(directory)
    )


def read_espnet_directory(path: PathLike) -> Iterator[Lattice]:
    """Yield a lattice for each utterance in an ESPnet job or decoding directory."""
    hypotheses: _RankedHypotheses = defaultdict(dict)
    for directory in find_espnet_rank_directories(path):
        rank = int(directory.name.removesuffix("best_recog"))
        scores = _ScoreTable(directory / "score")
        text_path = directory / "text"
        for line_number, utterance_id, text in read_kaldi_table(text_path).values():
            if rank in hypotheses[utterance_id]:
                raise InputError(f"{text_path}, line {line_number}: {utterance_id} is in two jobs")
            hypotheses[utterance_id][rank] = {"text": text, "score": scores.get_score(utterance_id)}
    return _build_lattices(hypotheses, {})


class KaldiNbestReader:
    """Reads the words table of `nbest-to-linear`, with its cost tables if there are any."""

    def matches_head(self, head: str) -> bool:
        """Return whether the keys have the form `ID-RANK`, and some rank is 1."""
        keys = [line.split()[0] for line in head.split("\n") if line.strip()]
        complete_keys = keys[:-1] or keys  # `head` can end in the middle of the last key.
        has_first_rank = any(key.endswith("-1") for key in keys)
        return has_first_rank and all(map(_KALDI_KEY.fullmatch, complete_keys))

    def read(self, source: LatticeFile, options: FormatReadOptions) -> Iterator[Lattice]:
        """Yield a lattice for each utterance, weighted as a Kaldi lattice is."""
        symbol_table = options.load_symbols()
        lines = _read_numbered_lines(source)
        lm_weight = options.lm_weight
        if lm_weight is None and symbol_table:
            lm_weight = symbol_table.lm_weight
        if lm_weight is None:
            lm_weight = DEFAULT_KALDI_LM_WEIGHT

        cost_files = _resolve_cost_files(source, options.cost_files)
        hypotheses = _parse_kaldi_hypotheses(lines, source.name, cost_files, symbol_table)
        metadata: dict[str, object] = {}
        if cost_files:
            file_names = " and ".join(map(str, cost_files.values()))
            options.warn_once(f"Reading costs from {file_names}, at `lm_weight={lm_weight:g}`")
            weights = {"acoustic": 1.0, "graph": lm_weight}
            metadata = {"weights": weights, "imported": True, "temperature": lm_weight or 1.0}
        elif _has_unrelated_hypotheses(hypotheses):
            raise InputError(
                f"{source.name}: the lines are different utterances, not N-best lists, although "
                "their ids end in numbers"
            )
        else:
            options.warn_once(
                f"{source.name}: scoring by rank alone; pass `lm_costs` and `acoustic_costs`"
            )
        return _build_lattices(hypotheses, metadata)


def find_kaldi_table(directory: PathLike, kind: str) -> Path | None:
    """Return the directory's table of `kind` ("words", "graph" or "acoustic"), if any."""
    paths_by_name = {
        re.sub(r"\.(txt|ark)$", "", strip_compression_suffix(path).lower()): path
        for path in sorted(Path(directory).iterdir())
        if path.is_file() and path.name != "words.txt"  # That is the symbol table.
    }
    for pattern in _KALDI_TABLE_NAMES[kind]:
        for name, path in paths_by_name.items():
            if re.fullmatch(pattern, name):
                return path
    return None


def _resolve_cost_files(
    source: LatticeFile, user_files: Mapping[str, PathLike | None]
) -> dict[str, PathLike]:
    """Return both cost tables or neither: the user's, or else those next to the words table."""
    candidates = user_files
    if source.path != STANDARD_STREAM and not any(user_files.values()):
        directory = Path(source.path).parent
        candidates = {name: find_kaldi_table(directory, name) for name in user_files}
    cost_files = {name: path for name, path in candidates.items() if path}
    if len(cost_files) == 1:
        raise InputError(f"{source.name}: these lists need both `lm_costs` and `acoustic_costs`")
    return cost_files


def _parse_kaldi_hypotheses(
    lines: Iterable[_NumberedLine],
    file_name: str,
    cost_files: Mapping[str, PathLike],
    symbol_table: SymbolTable | None,
) -> _RankedHypotheses:
    """Return the hypotheses of a words table, with a score from each of `cost_files`."""
    table = parse_kaldi_table(lines, file_name)
    cost_tables = {name: _ScoreTable(path) for name, path in cost_files.items()}
    texts = [row.value for row in table.values()]
    has_word_ids = all(re.fullmatch(r"[\d\s]*", text, re.A) for text in texts)
    if has_word_ids and not symbol_table and any(texts):
        raise InputError(f"{file_name}: the words are Kaldi's ids; pass words.txt with `words`")

    hypotheses: _RankedHypotheses = defaultdict(dict)
    for line_number, key, text in table.values():
        location = f"{file_name}, line {line_number}"
        key_match = _KALDI_KEY.fullmatch(key)
        if not key_match:
            raise InputError(f"{location}: expected ID-RANK, got {quote_excerpt(key)}")
        words = text.split()
        if has_word_ids and symbol_table:
            for word_id in words:
                if int(word_id[:_MAX_ID_DIGITS]) not in symbol_table.words:
                    raise InputError(f"{location}: id {word_id} is not in {symbol_table.path}")
            words = [symbol_table.words[int(word_id)] for word_id in words]
        utterance_id, rank = key_match.groups()
        hypotheses[utterance_id][int(rank)] = {
            "text": " ".join(replace_markers(words)),
            "scores": {name: -costs.get_score(key) for name, costs in cost_tables.items()},
        }
    return hypotheses


def _has_unrelated_hypotheses(hypotheses: _RankedHypotheses) -> bool:
    """Return whether the lists are a transcript whose ids, such as clip-1, resemble ID-RANK."""
    return is_majority(
        Levenshtein.normalized_similarity(text, next_text) < _MIN_HYPOTHESIS_SIMILARITY
        for by_rank in hypotheses.values()
        for text, next_text in pairwise(str(item["text"]) for item in by_rank.values())
        if max(len(text), len(next_text)) >= _MIN_COMPARED_CHARACTERS
    )


class NemoNbestReader:
    """Reads NeMo's TSV files. Without `options.ids`, the utterances are numbered from 1."""

    def matches_head(self, head: str) -> bool:
        """Return whether more than half of the lines end in a tab and a score."""
        lines = [line for line in head.split("\n") if line.strip()]
        match_count = sum(bool(_NEMO_LINE.fullmatch(line)) for line in lines)
        return 2 * match_count > len(lines)

    def read(self, source: LatticeFile, options: FormatReadOptions) -> Iterator[Lattice]:
        """Yield a lattice for each group of `options.list_size` lines, which can be inferred."""
        hypotheses = []
        scores = []
        for line_number, line in _read_numbered_lines(source):
            text, _, score_text = line.rpartition("\t")
            score = _parse_score(score_text, f"{source.name}, line {line_number}")
            hypotheses.append({"text": text, "score": score})
            scores.append(score)

        ids = options.ids
        list_size = options.list_size or _infer_list_size(scores, source.name, options)
        line_count = len(hypotheses)
        if line_count % list_size or (ids and line_count != list_size * len(ids)):
            lists = f"{len(ids):,} lists" if ids else "lists"
            raise InputError(
                f"{source.name}: {line_count:,} lines cannot be split into {lists} of {list_size}"
            )
        for index, start in enumerate(range(0, line_count, list_size)):
            utterance_id = ids[index] if ids else str(index + 1)
            entry = {"id": utterance_id, "hyps": hypotheses[start : start + list_size]}
            yield parse_nbest_entry(entry)


def _infer_list_size(scores: Sequence[float], file_name: str, options: FormatReadOptions) -> int:
    """Return the number of lines for each utterance, from the number of ids or from the scores.

    Scores decrease within a list, so the size divides every index at which they increase.
    """
    increases = [index for index in range(1, len(scores)) if scores[index] > scores[index - 1]]
    max_size = math.gcd(len(scores), *increases)
    if options.ids:
        size, remainder = divmod(len(scores), len(options.ids))
        if not remainder and max_size % size == 0:
            return size
    if len(increases) < _MIN_SCORE_INCREASES or max_size == 1:
        raise InputError(
            f"{file_name}: cannot infer where each utterance's list ends; pass `list_size`, or "
            "the utterance ids (ids= in Python, or a command's manifest in `ref`)"
        )
    options.warn_once(f"{file_name}: inferred `list_size={max_size}` from the scores")
    return max_size


def _build_lattices(
    hypotheses: _RankedHypotheses, metadata: Mapping[str, object]
) -> Iterator[Lattice]:
    """Yield each utterance's lattice. `metadata` has further keys for every N-best entry."""
    for utterance_id, by_rank in hypotheses.items():
        ranked_hypotheses = [by_rank[rank] for rank in sorted(by_rank)]
        yield parse_nbest_entry({"id": utterance_id, "hyps": ranked_hypotheses, **metadata})


def _read_numbered_lines(source: LatticeFile) -> list[_NumberedLine]:
    """Return the stripped non-blank lines of the whole file, which must be UTF-8."""
    with add_error_context(source.name):
        lines = list(source.open_text())
        check_utf8(lines)
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


class _ScoreTable:
    """A table whose values are scores or costs. Each is parsed when it is looked up."""

    def __init__(self, path: PathLike) -> None:
        self._path = path
        self._rows = read_kaldi_table(path)

    def get_score(self, key: str) -> float:
        """Return the number for `key`, or raise InputError if it is missing or malformed."""
        if key not in self._rows:
            raise InputError(f"{self._path}: there is no line for {key}")
        row = self._rows[key]
        return _parse_score(row.value, f"{self._path}, line {row.line_number}")


def _parse_score(text: str, location: str) -> float:
    """Parse a finite number, which ESPnet writes as `tensor(-4.3358)`."""
    tensor_match = _TENSOR.fullmatch(text)
    try:
        score = float(tensor_match[1] if tensor_match else text)
    except ValueError:
        score = math.nan
    if not abs(score) <= MAX_MAGNITUDE:
        raise InputError(f"{location}: expected a finite score, got {quote_excerpt(text)}")
    return score
