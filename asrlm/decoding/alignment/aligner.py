"""CTC forced alignment: the times and confidences of the words of a known text.

A long recording is first split at *anchors*, points at which an unconstrained decoding agrees with
the text, and each segment is aligned by Viterbi search on its own. That keeps time and memory
linear in the length, and keeps a passage that was skipped or added from disturbing the others.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asrlm.data.labels import DEFAULT_FRAME_SECONDS
from asrlm.data.transcript import Transcript, TranscriptDetails, Word
from asrlm.decoding.alignment.graph import NO_WORD_INDEX, AlignmentGraph, AlignmentGraphCompiler
from asrlm.decoding.alignment.viterbi import find_best_alignment, iter_dense_blocks
from asrlm.decoding.graph import DecodingGraph
from asrlm.decoding.search.candidates import find_argmax_labels
from asrlm.text.normalisation import make_match_key
from asrlm.text.scripts import split_unspaced_text
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError, summarise_list

log = logging.getLogger(__name__)

# A text with more words is split, and a run of matching words has an anchor at this interval.
_SEGMENT_WORDS = 50
_MIN_ANCHOR_RUN_WORDS = 4  # A shorter run of words can match by chance.


class _Anchor(NamedTuple):
    """A segment boundary: the index of the first word after it, and of the first frame."""

    word: int
    frame: int


def align_text(
    decoding_graph: DecodingGraph, matrix: Array, text: str, decode: Callable[[Array], Transcript]
) -> Transcript:
    """Return `text` aligned to `matrix`, which is [frames, labels] emissions or sparse frames.

    `decode` supplies the unconstrained transcript from which a long text gets its anchors. In an
    unspaced script without a lexicon, each character of that script is aligned as a word.
    """
    if decoding_graph.scheme.is_unspaced and decoding_graph.lexicon is None:
        words = split_unspaced_text(text)
    else:
        words = text.split()
    frame_seconds = decoding_graph.labels.frame_seconds or DEFAULT_FRAME_SECONDS
    for first_frame, block in iter_dense_blocks(matrix):
        find_argmax_labels(block, first_frame)  # Raises for a frame with NaN, +inf or only -inf.

    anchors = []
    if len(words) > _SEGMENT_WORDS:
        anchors = list(_find_anchors(words, decode(matrix).words, frame_seconds))
    boundaries = [_Anchor(0, 0), *anchors, _Anchor(len(words), len(matrix))]

    compiler = AlignmentGraphCompiler(decoding_graph)
    blank = decoding_graph.token_table.blank
    frame_words = np.full(len(matrix), NO_WORD_INDEX)
    frame_word_counts = np.ones(len(matrix), int)
    frame_scores = np.zeros(len(matrix))
    for start, end in pairwise(boundaries):
        graph = _compile_segment(compiler, words, start, end, can_skip_words=bool(anchors))
        frames = slice(start.frame, end.frame)
        states, frame_scores[frames] = find_best_alignment(graph, matrix[frames], blank)
        frame_words[frames] = graph.word_indices[states]
        frame_word_counts[frames] = graph.word_counts[states]

    aligned_words = tuple(
        _iter_aligned_words(words, frame_words, frame_word_counts, frame_scores, frame_seconds)
    )
    _warn_about_words(
        "The labels cannot spell these words, so they match any speech",
        list(compiler.unspellable_words),
    )
    _warn_about_words(
        "No speech was found for these words",
        [word.text for word in aligned_words if not word.confidence],
    )
    total_score = float(frame_scores.sum())
    details = TranscriptDetails(aligned_words, total_score, {"acoustic": total_score})
    return Transcript(" ".join(text.split()), lambda: details)


def _find_anchors(
    words: list[str], decoded_words: Sequence[Word], frame_seconds: float
) -> Iterator[_Anchor]:
    """Yield anchors inside each long enough run of words that the decoder output as written.

    A run has one after its first word, one before its last, and others at regular intervals. Each
    is in the middle of the gap between two decoded words.
    """
    if not decoded_words:
        return
    import jiwer

    # A match key ignores case and punctuation, so it is empty for a word that is only punctuation.
    # The placeholder keeps such a word's index.
    reference = " ".join(make_match_key(word) or "-" for word in words)
    hypothesis = " ".join(make_match_key(word.text) or "-" for word in decoded_words)
    for run in jiwer.process_words(reference, hypothesis).alignments[0]:
        run_length = run.ref_end_idx - run.ref_start_idx
        if run.type == "equal" and run_length >= _MIN_ANCHOR_RUN_WORDS:
            for offset in [*range(1, run_length - 1, _SEGMENT_WORDS), run_length - 1]:
                previous_word = decoded_words[run.hyp_start_idx + offset - 1]
                next_word = decoded_words[run.hyp_start_idx + offset]
                seconds = (previous_word.end + next_word.start) / 2
                yield _Anchor(run.ref_start_idx + offset, round(seconds / frame_seconds))


def _compile_segment(
    compiler: AlignmentGraphCompiler,
    words: list[str],
    start: _Anchor,
    end: _Anchor,
    can_skip_words: bool,
) -> AlignmentGraph:
    """Return the graph of the words between two anchors.

    If the frames are too few for them and `can_skip_words`, the speaker skipped a passage. The
    graph then has only the words next to the anchors, which the decoder did output, or no words.
    """
    frame_count = end.frame - start.frame
    graph = compiler.compile_words(words, range(start.word, end.word))
    if graph.min_frames <= frame_count:
        return graph
    if not can_skip_words:
        raise InputError(
            f"the text needs at least {graph.min_frames:,} frames, got {frame_count:,}"
        )

    anchored_indices = []
    if start.word > 0:
        anchored_indices.append(start.word)
    if end.word < len(words) and end.word - 1 > start.word:
        anchored_indices.append(end.word - 1)
    graph = compiler.compile_words(words, anchored_indices)
    return graph if graph.min_frames <= frame_count else compiler.compile_words(words, [])


def _iter_aligned_words(
    words: list[str],
    frame_words: Array,
    frame_word_counts: Array,
    frame_scores: Array,
    frame_seconds: float,
) -> Iterator[Word]:
    """Yield each word with its times, from the word index and log-probability of each frame.

    A word's confidence is the geometric mean of the probabilities of its non-blank frames. A word
    with no frames has no duration, and confidence 0, or 1 if it is only punctuation. Words
    that the model wrote as one, as `24` for "twenty four", divide its time evenly.
    """
    frames = np.flatnonzero(frame_words != NO_WORD_INDEX)
    offsets = np.searchsorted(frame_words[frames], np.arange(len(words) + 1)).tolist()
    cumulative_scores = [0.0, *np.cumsum(frame_scores[frames]).tolist()]
    end_seconds = 0.0
    index = 0
    while index < len(words):
        start, end = offsets[index], offsets[index + 1]
        if end > start:
            word_count = frame_word_counts.item(frames.item(start))
            start_seconds = frames.item(start) * frame_seconds
            end_seconds = (frames.item(end - 1) + 1) * frame_seconds
            mean_score = (cumulative_scores[end] - cumulative_scores[start]) / (end - start)
            confidence = min(math.exp(mean_score), 1.0)
        else:
            word_count = 1
            start_seconds = end_seconds
            confidence = 0.0 if make_match_key(words[index]) else 1.0
        word_seconds = (end_seconds - start_seconds) / word_count
        times = [round(start_seconds + step * word_seconds, 6) for step in range(word_count + 1)]
        for word_start, word_end in pairwise(times):
            yield Word(words[index], word_start, word_end, confidence, confidence)
            index += 1


def _warn_about_words(message: str, words: list[str]) -> None:
    if words:
        log.warning("%s: %s", message, summarise_list(words, separator=" "))
