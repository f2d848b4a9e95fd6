"""Finding the names and technical terms of a text: its words that a general LM finds rare."""

import re
import unicodedata
from collections import Counter

import numpy as np

from asrlm.lm.ngram.base import BackoffLM
from asrlm.text.case import detect_case_language, to_lower_case
from asrlm.text.vocabulary import UNK

_MAX_TERMS = 1000  # The most frequent are kept.
_MAX_LOG_PROB = -13.5  # Of a term's unigram.
# A word that starts with a letter. Shorter ones would match too much speech.
_WORD_PATTERN = re.compile(r"\b[^\W\d_][^\W_]{3,39}\b")
# Group 1 is inside a sentence, so a capital marks it as a name.
_INNER_WORD_PATTERN = re.compile(rf"\b[a-z]+,? (?=({_WORD_PATTERN.pattern}))")


def find_terms(text: str, lm: BackoffLM) -> list[str]:
    """Return the words of text that are rare under lm, the most frequent first.

    A term keeps its capitals if the text never has it in lower case, and it occurs inside a
    sentence or is unknown to lm. Any other term is in lower case.
    """
    text = unicodedata.normalize("NFC", text)  # A combining accent would end a word.
    language = detect_case_language(text)
    form_counts = Counter(_WORD_PATTERN.findall(text))
    word_counts: Counter[str] = Counter()
    usual_forms: dict[str, str] = {}
    for form, count in form_counts.most_common():
        word_counts[to_lower_case(form, language)] += count
        usual_forms.setdefault(to_lower_case(form, language), form)
    words = [word for word, _ in word_counts.most_common()]
    word_ids, spelling_scores = lm.word_index.look_up_words(words)
    is_rare = lm.word_index.unigrams[word_ids] + spelling_scores < _MAX_LOG_PROB

    inner_forms = set(_INNER_WORD_PATTERN.findall(text))
    terms = []
    for index in np.flatnonzero(is_rare)[:_MAX_TERMS].tolist():
        word = words[index]
        form = usual_forms[word]
        is_name = word not in form_counts and (form in inner_forms or word_ids[index] == UNK)
        terms.append(form if is_name else word)
    return terms
