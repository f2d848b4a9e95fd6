"""Word, character and sentence error rates of one system, and the statistics behind them.

Confidence intervals come from a bootstrap whose units of resampling are called blocks. By default
they are speakers if there are at least 8, and fewer than utterances. Otherwise they are utterances
or, for under 20 utterances that average about 200 words or more, segments of about 100 words.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Unpack

import numpy as np
from rapidfuzz.distance import Levenshtein

from asrlm.evaluation.alignment import Edit, WordPair, build_alignment, count_errors, find_edits
from asrlm.evaluation.alternatives import has_alternatives, resolve_alternatives
from asrlm.evaluation.arguments import TextsOrPath, load_texts
from asrlm.evaluation.bootstrap import Interval, compute_interval, resample_error_rates
from asrlm.evaluation.formatting import format_ids
from asrlm.evaluation.normalisation import extract_cer_characters
from asrlm.evaluation.references import References, ScoringOptions, Texts
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError, add_error_context

log = logging.getLogger(__name__)

_MAX_UTTERANCE_CHARACTERS = 2_000_000  # Over 30 hours of speech.
_CHARACTER_ERRORS_PER_WORD_ERROR = 5  # An estimate that affects only speed.

# The columns of `SystemScore.counts`: the integer fields of WordErrors, in order.
_COUNT_COLUMNS = (
    "substitutions",
    "deletions",
    "insertions",
    "words",
    "character_errors",
    "characters",
    "sentence_errors",
    "utterances",
)
_WORDS_COLUMN = _COUNT_COLUMNS.index("words")
_ERROR_COLUMNS = slice(0, _WORDS_COLUMN)


@dataclass(frozen=True)
class WordErrors:
    """The error counts of a set of utterances. The field names are keys of the JSON report.

    Rates are fractions. They are NaN if the denominator is 0, as for a speaker whose references
    are empty.
    """

    substitutions: int  # Reference words that are aligned with a different word.
    deletions: int  # Reference words that are aligned with no word.
    insertions: int  # Hypothesis words that are aligned with no word.
    words: int  # In the references.
    character_errors: int = 0  # The Levenshtein distance over characters.
    characters: int = 0  # In the references. Spaces count, except next to Han, kana, Thai, etc.
    sentence_errors: int = 0  # Utterances with at least one error.
    utterances: int = 0  # All that were scored.
    missing: tuple[str, ...] = ()  # The ids with no hypothesis; their words count as deletions.

    @property
    def errors(self) -> int:
        """Return the total number of word errors."""
        return self.substitutions + self.deletions + self.insertions

    @property
    def wer(self) -> float:
        """Return the word error rate: word errors divided by reference words."""
        return self.errors / (self.words or math.nan)

    @property
    def cer(self) -> float:
        """Return the character error rate: character errors divided by reference characters."""
        return self.character_errors / (self.characters or math.nan)

    @property
    def ser(self) -> float:
        """Return the sentence error rate: the fraction of utterances with at least one error."""
        return self.sentence_errors / (self.utterances or math.nan)


class SystemScore(WordErrors):
    """One system's error totals, with intervals, alignments and confusions computed on demand.

    Attributes:
        references: The test set.
        reference_texts: Each normalised reference, with its alternations, `{ a / b / @ }`, and
            optional words, `(uh)`, resolved to give this system the fewest errors.
        hypothesis_texts: Each normalised hypothesis, resolved likewise; "" if it is missing.
        counts: int [utterances, 8]. The columns are the integer fields of WordErrors, in order.
    """

    def __init__(self, references: References, hypotheses: Texts) -> None:
        normaliser = references.normaliser
        matched_hypotheses = references.match_hypotheses(hypotheses)
        self.references = references
        self.hypothesis_texts = [normaliser.apply(text or "") for text in matched_hypotheses]
        self.reference_texts = list(references.texts)
        _check_text_lengths(references.ids, self.reference_texts)
        _check_text_lengths(references.ids, self.hypothesis_texts)

        omitted_word_counts = np.zeros(len(matched_hypotheses), int)
        for index, hypothesis in enumerate(matched_hypotheses):
            raw_texts = (references.raw_texts[index], hypothesis or "")
            if not has_alternatives("\n".join(raw_texts), normaliser.optional_words):
                continue
            with add_error_context(references.ids[index]):
                resolved = resolve_alternatives(
                    *raw_texts, normaliser.apply, normaliser.optional_words
                )
            self.reference_texts[index] = resolved.reference
            self.hypothesis_texts[index] = resolved.hypothesis
            omitted_word_counts[index] = resolved.omitted_word_count
        rows = map(_count_utterance_errors, self.reference_texts, self.hypothesis_texts)
        self.counts = np.array(list(rows))
        # An omitted optional word counts as a correct reference word, as with `sclite -D`.
        self.counts[:, _WORDS_COLUMN] += omitted_word_counts

        totals = dict(zip(_COUNT_COLUMNS, self.counts.sum(axis=0).tolist(), strict=True))
        missing_ids = tuple(
            utterance_id
            for utterance_id, text in zip(references.ids, matched_hypotheses, strict=True)
            if text is None
        )
        super().__init__(**totals, missing=missing_ids)
        if not self.words:
            raise InputError("the references contain no words, so the WER is undefined")

    @property
    def utterance_errors(self) -> Array:
        """Return the number of word errors in each utterance: int [utterances]."""
        return self.counts[:, _ERROR_COLUMNS].sum(axis=1)

    def iter_utterances_with_errors(self) -> Iterator[tuple[str, WordErrors]]:
        """Yield the id and the counts of each utterance that has at least one word error."""
        for index in np.flatnonzero(self.utterance_errors):
            yield self.references.ids[index], WordErrors(*self.counts[index].tolist())

    @cached_property
    def interval(self) -> Interval | None:
        """Return the 95% confidence interval of `wer`, or None if the test set is too small."""
        return compute_interval(self.resampled_wers)

    @cached_property
    def by_speaker(self) -> dict[str, WordErrors]:
        """Return the counts by speaker, sorted by name. Raise InputError without speaker labels."""
        speakers, speaker_indices = self.references.index_speakers()
        totals = np.zeros((len(speakers), len(_COUNT_COLUMNS)), int)
        np.add.at(totals, speaker_indices, self.counts)
        return {
            speaker: WordErrors(*counts)
            for speaker, counts in zip(speakers, totals.tolist(), strict=True)
        }

    @cached_property
    def edits(self) -> list[list[Edit]]:
        """Return each utterance's errors, as (reference index, reference word, hypothesis word).

        The absent word is "". An insertion has the index of the next reference word.
        """
        text_pairs = zip(self.reference_texts, self.hypothesis_texts, strict=True)
        return [
            [] if reference == hypothesis else find_edits(reference.split(), hypothesis.split())
            for reference, hypothesis in text_pairs
        ]

    def alignment(self, utterance: str | int) -> list[WordPair]:
        """Return the word alignment of one utterance, including its correct words.

        `utterance` is an id or, if the texts were a sequence, an index.
        """
        index_by_id = self.references.index_by_id
        index = index_by_id[utterance if utterance in index_by_id else str(utterance)]
        reference = self.reference_texts[index].split()
        hypothesis = self.hypothesis_texts[index].split()
        return build_alignment(reference, find_edits(reference, hypothesis))

    def confusions(self, n: int | None = 10, kind: str | None = None) -> list[tuple[WordPair, int]]:
        """Return the `n` most frequent errors with their counts, or all of them if `n` is None.

        `kind` restricts them to "substitution", "deletion" or "insertion".
        """
        confusions = [
            (pair, count)
            for pair, count in self._ranked_confusions
            if kind is None or pair.kind == kind
        ]
        return confusions[:n]

    @cached_property
    def _ranked_confusions(self) -> list[tuple[WordPair, int]]:
        """Return all distinct errors by descending count, with ties in lexicographic order."""
        counts = Counter(
            (reference_word, hypothesis_word)
            for edits in self.edits
            for _, reference_word, hypothesis_word in edits
        )
        ranked_pairs = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
        return [(WordPair(*pair), counts[pair]) for pair in ranked_pairs]

    @cached_property
    def resampled_wers(self) -> Array:
        """Return the WER of each bootstrap resample. All systems get the same resamples."""
        references = self.references
        # `block_indices` [utterances] has each utterance's block or, with segments, its first one.
        if references.block_unit == "segment":
            error_counts, word_counts = self._count_by_segment()
        else:
            error_counts = np.bincount(references.block_indices, self.utterance_errors)
            word_counts = np.bincount(references.block_indices, self.counts[:, _WORDS_COLUMN])
        return resample_error_rates(error_counts, word_counts, references.seed)

    def _count_by_segment(self) -> tuple[Array, Array]:
        """Return the error and word counts [blocks], with each utterance cut into equal parts."""
        references = self.references
        error_counts = np.zeros(references.block_count)
        word_counts = np.zeros(references.block_count)
        for index, first_block in enumerate(references.block_indices):
            segment_count = references.segment_counts[index]
            word_count = int(self.counts[index, _WORDS_COLUMN])
            error_positions = np.array([position for position, _, _ in self.edits[index]], int)
            # An insertion can follow the last word, so there are word_count + 1 positions.
            error_segments = error_positions * segment_count // (word_count + 1)
            blocks = slice(first_block, first_block + segment_count)
            error_counts[blocks] = np.bincount(error_segments, minlength=segment_count)
            word_counts[blocks] = word_count / segment_count
        return error_counts, word_counts


def wer(
    references: TextsOrPath, hypotheses: TextsOrPath, **options: Unpack[ScoringOptions]
) -> SystemScore:
    """Return the error rates of `hypotheses` against `references`.

    Each is a mapping from utterance id to text, a sequence of texts, one text, or the path of a
    transcript file or directory. A string that names a file is read as one; to score it as text,
    put it in a list. Mappings are paired by id, and sequences by order. A missing hypothesis counts
    as deletions. A text can have sclite's alternations, `{ a / b / @ }`: any one branch is correct,
    and `@` is no word.

    Keyword Args:
        normalise: "default" ignores case and punctuation, "case" only case, and "none" nothing.
            "whisper" applies Whisper's English normaliser. Without it, the mode is "default" or,
            for STM and CTM files that have no sentence punctuation, "case", as in sclite.
        optional_words: Allow a word in parentheses, like `(uh)`, to be absent from the other text.
        drop_tags: Remove tags like `[noise]`, `<unk>` and `{cough}` from both texts.
        split_characters: Treat each character of a script without word spacing as a word.
        language: A code such as "tr" or "az", in which `I` is the capital of the dotless `ı`. By
            default, that is detected from the references.
        speakers: A mapping from utterance id to speaker, the path of a utt2spk file, or a compiled
            pattern that finds the speaker in an id. The default is the speakers that
            `read_transcripts` found, or else the part of each id before its first - or _.
        resample: The unit of the bootstrap: "speaker", "utterance" or "auto" (the default), which
            resamples speakers if there are at least 8, and otherwise utterances or, for a few
            long ones, segments of about 100 words.
        seed: The seed of the bootstrap; the default is 0.
    """
    texts = load_texts({"references": references, "hypotheses": hypotheses})
    return SystemScore(References(texts[0], **options), texts[1])


def warn_missing_hypotheses(errors: WordErrors, source: str) -> None:
    """Log a warning if some references have no hypothesis in `source`, a name for the system."""
    if not errors.missing:
        return
    ids = format_ids(errors.missing)
    log.warning("%d missing from %s, counted as deletions: %s", len(errors.missing), source, ids)


def warn_number_mismatches(utterance_count: int) -> None:
    """Log a warning if, in some utterances, the format of a number counts as an error."""
    if utterance_count:
        log.warning(
            "Numbers in digits count as errors against numbers in words, in %d utterance%s; "
            "`normalise='whisper'` compares them by value",
            utterance_count,
            "" if utterance_count == 1 else "s",
        )


def _count_utterance_errors(reference: str, hypothesis: str) -> tuple[int, ...]:
    """Return the values of _COUNT_COLUMNS for one normalised reference and hypothesis."""
    reference_characters = extract_cer_characters(reference)
    if reference == hypothesis:
        word_count = reference.count(" ") + 1 if reference else 0
        substitutions = deletions = insertions = character_errors = sentence_errors = 0
    else:
        reference_words = reference.split()
        word_count = len(reference_words)
        substitutions, deletions, insertions = count_errors(reference_words, hypothesis.split())
        # The hint restricts the search to a diagonal band, which is much faster on a long text.
        distance_hint = _CHARACTER_ERRORS_PER_WORD_ERROR * (substitutions + deletions + insertions)
        character_errors = Levenshtein.distance(
            reference_characters, extract_cer_characters(hypothesis), score_hint=distance_hint
        )
        sentence_errors = 1
    return (
        substitutions,
        deletions,
        insertions,
        word_count,
        character_errors,
        len(reference_characters),
        sentence_errors,
        1,  # The utterance count.
    )


def _check_text_lengths(ids: list[str], texts: list[str]) -> None:
    longest_text = max(texts, key=len)
    if len(longest_text) > _MAX_UTTERANCE_CHARACTERS:
        utterance_id = ids[texts.index(longest_text)]
        raise InputError(
            f"utterance {utterance_id} has {len(longest_text):,} characters, but the limit for "
            f"one utterance is {_MAX_UTTERANCE_CHARACTERS:,}; split it into several"
        )
