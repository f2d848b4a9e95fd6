"""Token-level LMs: n-grams whose vocabulary is the acoustic model's labels instead of words."""

from typing import NamedTuple

from asrlm.data.labels import Labels
from asrlm.data.tokens import SEPARATOR_LABELS
from asrlm.decoding.search.state import NONE
from asrlm.lm.ngram.base import BackoffLM
from asrlm.text.case import fold_case
from asrlm.text.vocabulary import SPECIAL_TOKENS, UNK

_SAMPLE_SIZE = 2000  # The number of the LM's most likely words that detection examines.
_MIN_TOKEN_FRACTION = 0.9  # Of those words, that must be labels or single characters.
_MIN_TOKEN_COUNT = 20  # Fewer single letters could be the words of a tiny word LM.
_NEMO_CODE_POINT_OFFSET = 100  # NeMo's subword LMs write label i as the character i + 100.
_SEPARATOR_WORDS = (*SEPARATOR_LABELS, "_", "<sp>")


class TokenLMIds(NamedTuple):
    """The word ids, in a token-level LM, of the acoustic model's labels."""

    by_label: list[int]  # UNK for a label that the LM lacks.
    separator: int  # The id of the word separator, or NONE if the labels or the LM have none.


def is_token_level(lm: BackoffLM, labels: Labels) -> bool:
    """Return whether nearly all of the LM's words are labels or single characters.

    A tiny word LM could meet that by chance, so there must also be other evidence: a word-boundary
    symbol, labels that are phonemes or an unspaced script, or many such words.
    """
    scheme = labels.scheme
    label_names = {fold_case(name) for name in labels.names}
    word_ids = lm.word_index.ids[:_SAMPLE_SIZE].tolist()
    words = [fold_case(lm.vocabulary.words[word_id]) for word_id in word_ids]
    tokens = [
        word for word in words if word in label_names or len(word) == 1 or word in SEPARATOR_LABELS
    ]
    if not words or len(tokens) < _MIN_TOKEN_FRACTION * len(words):
        return False
    marker = scheme.boundary_marker
    has_boundary_symbol = any(
        token in SEPARATOR_LABELS or (marker and marker in token) for token in tokens
    )
    return (
        has_boundary_symbol
        or scheme.is_phonemic
        or scheme.is_unspaced
        or len(tokens) >= _MIN_TOKEN_COUNT
    )


def map_labels_to_lm_words(lm: BackoffLM, labels: Labels) -> TokenLMIds:
    """Return the id of each label in a token-level LM.

    Unless the LM uses NeMo's encoding, a label is looked up as it is written, and then case-folded.
    """
    words = lm.vocabulary.words
    scheme = labels.scheme
    can_be_nemo = bool(scheme.boundary_marker) and all(
        len(word) == 1 and ord(word) >= _NEMO_CODE_POINT_OFFSET
        for word in words[len(SPECIAL_TOKENS) :]
    )
    if can_be_nemo:
        nemo_names = [chr(label + _NEMO_CODE_POINT_OFFSET) for label in range(len(labels.names))]
        if sum(name in lm for name in nemo_names) > len(words) / 2:
            return TokenLMIds(lm.vocabulary.get_ids(nemo_names).tolist(), NONE)

    # In ascending order of probability, so the most likely of the words that fold alike is kept.
    ids_by_folded_word = {
        fold_case(words[word_id]): word_id for word_id in lm.word_index.ids[::-1].tolist()
    }
    exact_ids = lm.vocabulary.get_ids(labels.names).tolist()
    word_ids = [
        ids_by_folded_word.get(fold_case(name), UNK) if exact_id == UNK else exact_id
        for exact_id, name in zip(exact_ids, labels.names, strict=True)
    ]
    if scheme.separator and not (scheme.boundary_marker or scheme.is_unspaced):
        for name in _SEPARATOR_WORDS:
            if name in ids_by_folded_word:
                return TokenLMIds(word_ids, ids_by_folded_word[name])
    return TokenLMIds(word_ids, NONE)
