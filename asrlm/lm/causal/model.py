"""`CausalLM`: a Hugging Face causal language model behind the word-level `LanguageModel` API.

A word's score is the increase in the log-probability of the written text when the word is
appended, so it does not depend on subword tokens aligning with word boundaries.
"""

import os
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import torch
import transformers

from asrlm.lm.base import LanguageModel
from asrlm.lm.causal.quantisation import quantise_network
from asrlm.lm.causal.transformer import INT8_MODEL_TYPES, TREE_ATTENTION_MODEL_TYPES, Transformer
from asrlm.lm.causal.truecasing import Capitaliser, Truecaser
from asrlm.runtime.device import select_acoustic_precision, select_compute_dtype, select_device
from asrlm.runtime.hub import configure_safe_loading, resolve_model_directory
from asrlm.text.corpus import Corpus
from asrlm.text.vocabulary import EOS
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike
from asrlm.utils.type_checks import check_text, to_list

_DESCRIPTION = "causal language model"
_MAX_CONTEXT_TOKENS = 1024
# The names that different architectures give to their context length.
_CONTEXT_LENGTH_KEYS = ("max_position_embeddings", "max_seq_len", "sliding_window")
_MAX_TEXTS_PER_TREE = 20_000
_CALIBRATION_TEXT = "Well, I think so. We met them there last year."


class CausalLM(LanguageModel):
    """A causal LM from `source`, which is a model name on huggingface.co or a local directory.

    It scores words as written text: `i am here` as `I am here.`, where the full stop is </s>.
    The weights are loaded on first use.

    Attributes:
        name: The last component of `source`, which names the model's score in a lattice.
        tokenizer: The model's Hugging Face tokenizer.
        start_token: The token id that precedes every text.
        capitaliser: Predicts the capitalisation of words, for truecasing.
    """

    kind = "causal"
    is_open_vocabulary = True

    def __init__(self, source: PathLike) -> None:
        self.source = os.fspath(source)
        self.name = Path(os.path.abspath(source)).name
        self._directory = resolve_model_directory(self.source, is_acoustic=False)
        with configure_safe_loading(self.source, _DESCRIPTION) as load_options:
            self._config = transformers.AutoConfig.from_pretrained(self._directory, **load_options)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                self._directory, **load_options
            )
        _validate_architecture(self.source, self._config)
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise InputError(f"{self.source}: the model's tokenizer is missing")
        self._context_length = _get_context_length(self._config)
        self.start_token = self._select_start_token()
        self.capitaliser = Capitaliser(self._tokenise_texts)
        self._transformers_by_dtype: dict[torch.dtype, Transformer] = {}

    def __repr__(self) -> str:
        return f"<{_DESCRIPTION} {self.source}: {len(self.tokenizer):,} tokens>"

    def __contains__(self, word: str) -> bool:
        return True

    def get_transformer(self, *, exact: bool) -> Transformer:
        """Return the network, which is loaded once for each precision.

        It is in float32 if exact, and otherwise in int8 or bfloat16 where that is faster and safe.
        """
        device = select_device()
        dtype = torch.float32 if exact else self._select_fastest_dtype(device)
        if dtype not in self._transformers_by_dtype:
            self._transformers_by_dtype[dtype] = self._load_transformer(dtype, device)
        return self._transformers_by_dtype[dtype]

    def _select_fastest_dtype(self, device: torch.device) -> torch.dtype:
        model_type = self._config.model_type
        if model_type in INT8_MODEL_TYPES and select_acoustic_precision(device).startswith("int8"):
            return torch.int8
        if model_type in TREE_ATTENTION_MODEL_TYPES or self._config.dtype == torch.bfloat16:
            return select_compute_dtype(device)
        return torch.float32

    def text_scores(self, texts: Sequence[str], *, exact: bool = True) -> Array:
        """Return the log-probability of each text exactly as written, without truecasing.

        Shared prefixes are computed once. A text that exceeds the model's context length is scored
        in windows that overlap by half. `exact=False` allows int8 or bfloat16.
        """
        texts = to_list(texts, str, "texts")
        scores = np.zeros(len(texts))
        for start in range(0, len(texts), _MAX_TEXTS_PER_TREE):
            sequences = self._tokenise_texts(texts[start : start + _MAX_TEXTS_PER_TREE])
            text_indices, signs, windows = [], [], []
            for text_index, tokens in enumerate(sequences, start):
                tokens = [self.start_token, *tokens]
                for sign, window in _split_into_windows(tokens, self._context_length):
                    text_indices.append(text_index)
                    signs.append(sign)
                    windows.append(window)
            window_scores = self.get_transformer(exact=exact).score_sequences(windows)
            np.add.at(scores, text_indices, window_scores * signs)
        return scores

    def score_tokens(self, corpus: Corpus) -> Array:
        """Return what each word, or final full stop, adds to its sentence's log-probability."""
        sentence_ends = np.flatnonzero(corpus.tokens == EOS) + 1
        sentence_offsets = [0, *sentence_ends.tolist()]
        prefixes: list[str] = []
        for start, end in pairwise(sentence_offsets):
            word_ids = corpus.tokens[start : end - 1].tolist()
            words = [corpus.vocabulary.words[word_id] for word_id in word_ids]
            prefixes += self._truecase_prefixes(words)
        prefix_scores = self.text_scores(prefixes)
        previous_scores = np.roll(prefix_scores, 1)
        previous_scores[sentence_offsets[:-1]] = 0
        return prefix_scores - previous_scores

    def written(self, sentence: str) -> str:
        """Return the truecased and punctuated text that the model scores for sentence."""
        return self._truecase_prefixes(check_text(sentence, "sentence").split())[-1]

    def _truecase_prefixes(self, words: Sequence[str]) -> list[str]:
        """Return the written text up to each word, and then the whole text with its full stop."""
        truecaser = Truecaser(self.capitaliser, words)
        prefixes = list(accumulate(words, truecaser.append_word, initial=""))
        return [*prefixes[1:], truecaser.finish_sentence(prefixes[-1])]

    def _tokenise_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each text. A word that spells a special token is plain text."""
        encoding = self.tokenizer(
            list(texts),
            return_attention_mask=False,
            add_special_tokens=False,
            split_special_tokens=True,
            verbose=False,
        )
        return encoding["input_ids"]

    def _select_start_token(self) -> int:
        """Return the first of BOS, EOS and a newline that the tokenizer has, or else 0."""
        (newline_tokens,) = self._tokenise_texts(["\n"])
        candidates = [self.tokenizer.bos_token_id, self.tokenizer.eos_token_id, *newline_tokens]
        return next((token for token in candidates if token is not None), 0)

    def _load_transformer(self, dtype: torch.dtype, device: torch.device) -> Transformer:
        if dtype != torch.int8:
            return Transformer(self._load_network(dtype).to(device))
        transformer = Transformer(self._load_network("auto"))  # In the checkpoint's own dtype.
        (tokens,) = self._tokenise_texts([_CALIBRATION_TEXT])
        quantise_network(transformer.network, [self.start_token, *tokens][: self._context_length])
        return transformer

    def _load_network(self, dtype: torch.dtype | str) -> "transformers.PreTrainedModel":
        with configure_safe_loading(self.source, _DESCRIPTION) as load_options:
            network, loading_info = transformers.AutoModelForCausalLM.from_pretrained(
                self._directory,
                dtype=dtype,
                weights_only=True,
                output_loading_info=True,
                **load_options,
            )
        if loading_info["missing_keys"]:
            missing_key = min(loading_info["missing_keys"])
            raise InputError(
                f"{self.source}: not a usable {_DESCRIPTION} (tensor {missing_key} is missing)"
            )
        return network


def _validate_architecture(source: str, config: "transformers.PreTrainedConfig") -> None:
    """Raise InputError unless config describes a decoder-only model.

    transformers would load BERT, or half of BART, as a causal LM, and let it attend to the future.
    """
    architectures = config.architectures or []
    if not architectures:
        return
    has_causal_head = any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in architectures)
    if has_causal_head:
        return
    # A decoder-only multimodal model is named ...ForConditionalGeneration.
    if config.is_encoder_decoder or "ConditionalGen" not in architectures[0]:
        raise InputError(f"{source}: a {architectures[0]} is not a {_DESCRIPTION}")


def _get_context_length(config: "transformers.PreTrainedConfig") -> int:
    """Return the maximum number of tokens to score in one window."""
    text_config = config.get_text_config()
    limits = [getattr(text_config, key, None) for key in _CONTEXT_LENGTH_KEYS]
    valid_limits = [limit for limit in limits if isinstance(limit, int) and limit > 1]
    return min([_MAX_CONTEXT_TOKENS, *valid_limits])


def _split_into_windows(tokens: list[int], max_length: int) -> Iterator[tuple[int, list[int]]]:
    """Yield (sign, window) pairs whose signed scores sum to the score of tokens.

    The first half of each later window is only context, so its score is subtracted again.
    """
    yield 1, tokens[:max_length]
    overlap = max_length // 2
    stride = max_length - overlap
    for start in range(stride, len(tokens) - overlap, stride):
        yield 1, tokens[start : start + max_length]
        yield -1, tokens[start : start + overlap]
