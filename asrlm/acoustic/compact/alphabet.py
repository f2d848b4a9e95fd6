"""The CTC labels of a compact model: the transcripts' characters and frequent subwords (BPE)."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from asrlm.acoustic.compact.encoder import BLANK
from asrlm.data.tokens import SENTENCEPIECE_MARKER
from asrlm.text.normalisation import normalise_token
from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

_MIN_MERGE_COUNT = 10  # A subword becomes a label only if it occurs at least this often.
_NON_SPEECH_TAG = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
# The prefixes of Unicode character names in the scripts that have no spaces between words.
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


def normalise_transcript(transcript: str) -> str:
    """Return a transcript as LM text: lower case, without punctuation or tags such as [noise]."""
    tokens = _NON_SPEECH_TAG.sub(" ", transcript).split()
    return " ".join(word for token in tokens for word in normalise_token(token))


class BpeAlphabet:
    """Labels learnt from normalised texts by byte-pair encoding, with at most max_merges merges.

    If most characters are in an unspaced script, each character is a label and spaces are ignored.
    `names` holds the labels in id order, starting with the blank.
    """

    def __init__(self, texts: Sequence[str], max_merges: int) -> None:
        character_counts = Counter(character for text in texts for character in text)
        del character_counts[" "]
        if not character_counts:
            raise InputError("the transcripts have no words")
        unspaced_count = sum(
            count
            for character, count in character_counts.items()
            if unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)
        )
        self.is_unspaced = 2 * unspaced_count > character_counts.total()
        self._tokenizer = Tokenizer(models.BPE())
        vocabulary_size = 0  # The trainer always keeps every character, so 0 disables merges.
        if not self.is_unspaced:
            self._tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(SENTENCEPIECE_MARKER)
            base_size = len(character_counts) + 1  # The characters and the word-start marker.
            vocabulary_size = base_size + min(max_merges, character_counts.total())
        trainer = trainers.BpeTrainer(
            vocab_size=vocabulary_size, min_frequency=_MIN_MERGE_COUNT, show_progress=False
        )
        self._tokenizer.train_from_iterator(map(self._remove_ignored_spaces, texts), trainer)
        token_ids = self._tokenizer.get_vocab()
        self.names = ("<blank>", *sorted(token_ids, key=token_ids.__getitem__))

    def encode_text(self, text: str) -> Array:
        """Return the int32 label ids of a normalised text. Unknown characters are omitted."""
        token_ids = self._tokenizer.encode(self._remove_ignored_spaces(text)).ids
        return np.array(token_ids, np.int32) + 1  # Label 0 is the blank.

    def decode_alignment(self, alignment: Array) -> str:
        """Return the text of a CTC alignment, which has one label id for each frame."""
        is_new_label = np.diff(alignment, prepend=BLANK) != 0
        labels = alignment[is_new_label & (alignment != BLANK)]
        text = "".join(self.names[label] for label in labels)
        return text.replace(SENTENCEPIECE_MARKER, " ").strip()

    def format_for_scoring(self, text: str) -> str:
        """Return text with spaces between its scoring units: words, or unspaced characters."""
        return " ".join(self._remove_ignored_spaces(text)) if self.is_unspaced else text

    def _remove_ignored_spaces(self, text: str) -> str:
        return text.replace(" ", "") if self.is_unspaced else text
