"""`Decoder`, the public interface to CTC beam search, greedy search and forced alignment."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from asrlm.data.labels import DEFAULT_FRAME_SECONDS, Labels
from asrlm.data.presets import get_preset
from asrlm.data.sparse_matrix import get_dense_shape
from asrlm.data.transcript import Transcript
from asrlm.decoding.alignment.aligner import align_text
from asrlm.decoding.graph import DecodingGraph, HotwordBiasing
from asrlm.decoding.hotword import ContextTerm
from asrlm.decoding.hotwords import FrozenHotwords, Hotwords, freeze_hotwords, parse_hotwords
from asrlm.decoding.lexicon import VocabularySource, read_vocabulary
from asrlm.decoding.options import DEFAULT_MAX_HYPOTHESES, DecoderOptions
from asrlm.decoding.search.candidates import find_argmax_labels
from asrlm.decoding.session import CompiledSearch, SearchSession
from asrlm.decoding.streaming import DecoderStream
from asrlm.decoding.token_lm import is_token_level
from asrlm.decoding.validation import Batch, remove_padding, to_emission_matrix
from asrlm.decoding.written_forms import GreedyPath
from asrlm.lattice.lattice import Lattice
from asrlm.lm.loading import resolve_ngram
from asrlm.lm.ngram.base import BackoffLM
from asrlm.lm.ngram.context import ContextLM
from asrlm.text.verbalisation.language import is_foreign_utterance
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError, LabelError
from asrlm.utils.files import PathLike

_MAX_CACHED_HOTWORD_SETS = 8
_CACHE_ATTRIBUTES = ("_graphs", "_default_searches", "_compile_search_cached")  # Not pickled.


class Decoder:
    """A CTC prefix beam search decoder with an optional n-gram LM, hotwords and closed vocabulary.

    One decoder can serve many threads at once, and can be pickled. Its methods take emissions as a
    [frames, labels] array or tensor of log-probabilities or logits.

    Weights left as None take the values tuned for `labels.model`, or conservative ones if that
    model has no preset. Beams are in natural logs. Left as None, `beam` and `token_beam` are
    derived from `lm_weight`, and are narrower for `decode` than for `lattice`.

    Args:
        labels: The acoustic model's labels: `Labels`, a list, a mapping of label to id, or a file.
        lm: An n-gram LM, its path, or "default" for the bundled one.
        blank: The blank's column. By default it is inferred from the labels and the emissions.
        frame_seconds: The frame shift, if it is not 0.02 and `labels` does not specify it.
        lm_weight: The weight of the n-gram score, and of the spelling score of an OOV word.
        internal_lm_scale: The fraction of `lm_weight`, from 0 to 1, with which an estimate of the
            acoustic model's internal LM is subtracted. The default is 0 if `word_bonus` is given.
        word_bonus: The log-score that is added for each word.
        beam: How far a hypothesis may be below the best one.
        token_beam: How far a label may be below the best label of its frame.
        lattice_beam: How far a lattice path may be below the best one.
        max_hypotheses: How many hypotheses can survive a frame. It bounds the time per frame.
        hotwords: The hotwords for calls that do not pass any.
        vocabulary: Closes the vocabulary to the LM's words ("lm"), to a list of words, to a mapping
            of word to spellings, or to a file that holds a word list or a lexicon.
        lm_unit: Whether the LM's vocabulary consists of words or of labels. Detected by default.

    Attributes:
        labels: The labels, with `blank` and `frame_seconds` applied.
        lm: The loaded LM, or None.
        options: The weights and beams in effect.
    """

    _is_transducer = False

    def __init__(
        self,
        labels: Labels | Sequence[str] | Mapping[str, object] | PathLike,
        lm: BackoffLM | PathLike | None = None,
        *,
        blank: int | None = None,
        frame_seconds: float | None = None,
        lm_weight: float | None = None,
        internal_lm_scale: float | None = None,
        word_bonus: float | None = None,
        beam: float | None = None,
        token_beam: float | None = None,
        lattice_beam: float | None = None,
        max_hypotheses: int = DEFAULT_MAX_HYPOTHESES,
        hotwords: Hotwords = None,
        vocabulary: VocabularySource | None = None,
        lm_unit: Literal["word", "label"] | None = None,
    ) -> None:
        labels = Labels.from_source(labels)
        self.labels: Labels = replace(
            labels,
            blank=labels.blank if blank is None else blank,
            frame_seconds=labels.frame_seconds if frame_seconds is None else frame_seconds,
        )
        self.lm = resolve_ngram(lm)
        if lm_unit is None:
            self._is_token_lm = self.lm is not None and is_token_level(self.lm, self.labels)
        elif lm_unit in ("word", "label"):
            self._is_token_lm = lm_unit == "label"
        else:
            raise InputError(f"`lm_unit` must be 'word' or 'label', got {lm_unit!r}")
        scheme = self.labels.scheme
        preset = get_preset(self.labels.model, has_subwords=bool(scheme.boundary_marker))
        self.options = DecoderOptions.from_arguments(
            preset=preset,
            has_lm=self.lm is not None,
            # The estimate is the letter model of the LM's open vocabulary of spaced words.
            can_estimate_internal_lm=(
                self.word_lm is not None and vocabulary is None and not scheme.is_unspaced
            ),
            is_transducer=self._is_transducer,
            lm_weight=lm_weight,
            internal_lm_scale=internal_lm_scale,
            word_bonus=word_bonus,
            beam=beam,
            token_beam=token_beam,
            lattice_beam=lattice_beam,
            max_hypotheses=max_hypotheses,
        )
        self._vocabulary = None if vocabulary is None else read_vocabulary(vocabulary)
        self._should_identify_language = (
            not preset.is_english_only
            and vocabulary is None
            and self.word_lm is not None
            and self.word_lm.is_english
        )
        self._default_hotwords = freeze_hotwords(hotwords)
        self._initialise_caches()

    def _initialise_caches(self) -> None:
        """Create the caches, and compile one search so that errors are raised before decoding.

        The emissions can have a column for a blank that the labels omit, so graphs are cached
        by the number of columns.
        """
        self._graphs: dict[int, DecodingGraph] = {}
        self._default_searches: dict[DecodingGraph, CompiledSearch] = {}
        self._compile_search_cached = lru_cache(_MAX_CACHED_HOTWORD_SETS)(self._compile_search)
        column_count = len(self.labels.names)
        try:
            self.labels.resolve_columns(column_count)
        except LabelError:
            column_count += 1  # None of the labels is the blank.
        self._default_column_count = column_count
        self._get_search(self._make_empty_input(), None)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in _CACHE_ATTRIBUTES}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._initialise_caches()

    @property
    def word_lm(self) -> BackoffLM | None:
        """The LM if it is over words, or None if it is over labels or there is none."""
        return None if self._is_token_lm else self.lm

    @property
    def word_separator(self) -> str:
        """The string between the words of the output: "" for an unspaced script, otherwise " "."""
        return self._graphs[self._default_column_count].word_separator

    def decode(self, log_probs: ArrayLike, *, hotwords: Hotwords = None) -> Transcript:
        """Return the best transcript. `hotwords` replaces the decoder's hotwords for this call."""
        matrix = self._convert_input(log_probs)
        search = self._select_search(matrix, hotwords)
        session = search.start_session(search.best_path_context)
        session.advance(matrix, is_final=True)
        transcript = session.get_transcript()
        session.release()
        return transcript

    def lattice(self, log_probs: ArrayLike, *, hotwords: Hotwords = None) -> Lattice:
        """Return the word lattice. `hotwords` replaces the decoder's hotwords for this call."""
        matrix = self._convert_input(log_probs)
        search = self._select_search(matrix, hotwords)
        session = search.start_session(search.lattice_context)
        session.advance(matrix, is_final=True)
        lattice = session.get_lattice()
        session.release()
        return lattice

    def stream(self, *, hotwords: Hotwords = None, lattice: bool = False) -> DecoderStream:
        """Return a stream that decodes one utterance in chunks.

        It uses the beams of `decode`, or those of the `lattice` method if `lattice` is true.
        """
        start_session = partial(self._start_stream_session, hotwords, lattice)
        return DecoderStream(start_session, self._convert_input, self._make_empty_input())

    def decode_batch(
        self,
        batch: Batch,
        lengths: ArrayLike | None = None,
        *,
        hotwords: Hotwords = None,
        threads: int = 1,
    ) -> list[Transcript]:
        """Return the best transcript of each utterance, in order.

        `batch` is a list of [frames, labels] matrices, or a padded [batch, frames, labels] array
        whose numbers of frames are `lengths`. Floats from 0 to 1 are fractions of the padded
        length. `threads` includes the calling thread.
        """
        matrices = list(batch) if lengths is None else remove_padding(batch, lengths)
        if threads < 1:
            raise InputError(f"`threads` must be >= 1, got {threads}")
        frozen_hotwords = None if hotwords is None else freeze_hotwords(hotwords)
        transcripts: dict[int, Transcript] = {}
        # The threads share one iterator: a task per utterance would cost as much as decoding it.
        queue = enumerate(matrices)

        def decode_queue() -> None:
            for index, matrix in queue:
                transcripts[index] = self.decode(matrix, hotwords=frozen_hotwords)

        with ThreadPoolExecutor(threads) as pool:
            futures = [pool.submit(decode_queue) for _ in range(threads - 1)]
            decode_queue()
        for future in futures:
            future.result()  # Re-raises the worker's exception.
        return [transcripts[index] for index in range(len(matrices))]

    def align(self, log_probs: ArrayLike, text: str) -> Transcript:
        """Return the forced alignment of `text`: its words with their times and confidences.

        The score is the log-probability of the best alignment, with no LM.
        """
        matrix = self._convert_input(log_probs)
        decode_without_hotwords = partial(self.decode, hotwords=())
        return align_text(self._select_graph(matrix), matrix, text, decode_without_hotwords)

    def greedy(self, log_probs: ArrayLike) -> str:
        """Return the text of the greedy CTC path: each frame's best label, with no LM."""
        matrix = self._convert_input(log_probs)
        graph = self._get_graph(matrix)
        labels = self._find_greedy_labels(matrix).tolist()
        text = graph.format_labels(labels)
        variant = graph.select_variant(text)
        return text if variant is graph else variant.format_labels(labels)

    def find_text_frames(self, log_probs: ArrayLike) -> Array:
        """Return the indices of the frames whose best label outputs text, such as punctuation."""
        matrix = self._convert_input(log_probs)
        tokens = self._get_graph(matrix).token_table.tokens[self._find_step_labels(matrix)]
        has_text = tokens["text_end"] > tokens["text_start"]
        return np.flatnonzero(has_text.any(axis=1))

    def find_word_spans(self, log_probs: ArrayLike, hotwords: Hotwords = None) -> Array:
        """Return the start and end frames [words, 2] of the greedy path's words.

        A CTC model's closed vocabulary can have spellings without word boundaries, so it needs a
        search.
        """
        if self._vocabulary is not None and not self._is_transducer:
            words = self.decode(log_probs, hotwords=hotwords).words
            times = np.array([(word.start, word.end) for word in words]).reshape(-1, 2)
            frame_seconds = self.labels.frame_seconds or DEFAULT_FRAME_SECONDS
            return (times / frame_seconds).round().astype(int)
        matrix = self._convert_input(log_probs)
        step_labels = self._find_step_labels(matrix)
        path = GreedyPath(self._select_graph(matrix).tokens, lower_case_words=())
        path.extend(step_labels.ravel())
        steps_per_frame = step_labels.shape[1]
        step_spans = np.array([path.start_frames, path.end_frames], int).T
        step_spans[:, 1] += steps_per_frame - 1  # An end is rounded up.
        return step_spans // steps_per_frame

    def describe(self, log_probs: ArrayLike | None = None) -> str:
        """Return a multi-line summary of the detected label scheme, the LM and the options.

        The blank can depend on the number of columns, which `log_probs` supplies if it is passed.
        """
        if log_probs is None:
            return self._default_searches[self._graphs[self._default_column_count]].describe()
        return self._get_search(self._convert_input(log_probs), None).describe()

    # TransducerDecoder overrides the next six methods.

    def _convert_input(self, log_probs: ArrayLike) -> Array:
        return to_emission_matrix(log_probs)

    def _make_empty_input(self) -> Array:
        return np.empty((0, self._default_column_count), np.float32)

    def _count_columns(self, matrix: Array) -> int:
        return get_dense_shape(matrix)[1]

    def _find_step_labels(self, matrix: Array) -> Array:
        """Return the greedy path's labels as [frames, steps]. In CTC, a frame has one step."""
        return find_argmax_labels(matrix)[:, np.newaxis]

    def _find_greedy_labels(self, matrix: Array) -> Array:
        argmax_labels = find_argmax_labels(matrix)
        is_run_start = np.diff(argmax_labels, prepend=-1) != 0
        return argmax_labels[is_run_start]

    def _build_search(self, graph: DecodingGraph, biasing: HotwordBiasing) -> CompiledSearch:
        return CompiledSearch(graph, biasing, self.options)

    def _start_stream_session(
        self, hotwords: Hotwords, is_for_lattice: bool, matrix: Array
    ) -> SearchSession:
        search = self._get_search(matrix, hotwords)
        context = search.lattice_context if is_for_lattice else search.best_path_context
        return search.start_session(context)

    def _select_search(self, matrix: Array, hotwords: Hotwords) -> CompiledSearch:
        """Return the search for a whole utterance, without an English LM for another language."""
        needs_text = self._should_identify_language or self._get_graph(matrix).may_be_unspaced
        greedy_text = self.greedy(matrix) if needs_text else ""
        search = self._get_search(matrix, hotwords, greedy_text)
        if self._should_identify_language and is_foreign_utterance(greedy_text):
            return search.without_lm
        return search

    def _get_search(
        self, matrix: Array, hotwords: Hotwords, greedy_text: str = ""
    ) -> CompiledSearch:
        """Return the search for the columns of `matrix`. None selects the decoder's hotwords."""
        graph = self._get_graph(matrix).select_variant(greedy_text)
        if hotwords is not None:
            return self._compile_search_cached(graph, freeze_hotwords(hotwords))
        if graph not in self._default_searches:
            self._default_searches[graph] = self._compile_search(graph, self._default_hotwords)
        return self._default_searches[graph]

    def _compile_search(self, graph: DecodingGraph, hotwords: FrozenHotwords) -> CompiledSearch:
        terms = []
        if isinstance(self.lm, ContextLM) and self._vocabulary is None:
            terms = [ContextTerm(term) for term in self.lm.terms]
        # The later of two equal hotwords takes effect.
        all_hotwords = [*terms, *parse_hotwords(hotwords)]
        biasing = graph.compile_hotwords(all_hotwords, self.options.lm_weight)
        return self._build_search(graph, biasing)

    def _select_graph(self, matrix: Array) -> DecodingGraph:
        """Return the variant of the decoding graph for the script of a whole utterance."""
        graph = self._get_graph(matrix)
        return graph.select_variant(self.greedy(matrix)) if graph.may_be_unspaced else graph

    def _get_graph(self, matrix: Array) -> DecodingGraph:
        """Return the decoding graph for the columns of `matrix`, building it on first use."""
        frame_count, column_count = len(matrix), self._count_columns(matrix)
        if column_count not in self._graphs:
            label_count = len(self.labels.names)
            valid_counts = (label_count, label_count + 1)
            if frame_count in valid_counts and column_count not in valid_counts:
                raise InputError(
                    f"the emissions have {column_count} columns for {label_count} labels, and "
                    "appear to be [labels, frames]; transpose them"
                )
            labels = self.labels.resolve_columns(column_count)
            graph = DecodingGraph(labels, self.lm, self._is_token_lm, self._vocabulary)
            self._graphs[column_count] = graph
        return self._graphs[column_count]
