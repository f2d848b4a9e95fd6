"""Detection of a WER gain from rescoring that is only a change of formatting.

The default normaliser counts "24" against "twenty four", and "Mr." against "mister". The lists of
a recogniser such as Whisper hold both forms, so an LM can lower that WER without correcting a word.
"""

from collections.abc import Mapping
from importlib.util import find_spec

from rapidfuzz.distance import Levenshtein

from asrlm.evaluation.alternatives import select_alternatives
from asrlm.evaluation.normalisation import TextNormaliser

# A gain is described as formatting if at most this fraction remains under Whisper's rules.
_MAX_REMAINING_FRACTION = 0.5


def describe_formatting_gain(
    references: Mapping[str, str], before: Mapping[str, str], after: Mapping[str, str]
) -> str | None:
    """Return a sentence for the WER table if the default normaliser's gain is mostly formatting.

    The arguments are texts by utterance id. The check needs the `whisper` extra.
    """
    changed_ids = [key for key, text in after.items() if text != before[key]]

    def count_errors(hypotheses: Mapping[str, str], normalise: str) -> int:
        normaliser = TextNormaliser(normalise)
        error_count = 0
        for key in changed_ids:
            reference = select_alternatives(references[key], hypotheses[key], normalise)
            error_count += Levenshtein.distance(
                normaliser.apply(reference).split(), normaliser.apply(hypotheses[key]).split()
            )
        return error_count

    apparent_gain = count_errors(before, "default") - count_errors(after, "default")
    if apparent_gain <= 0 or not find_spec("whisper_normalizer"):
        return None
    gain = count_errors(before, "whisper") - count_errors(after, "whisper")
    if gain > _MAX_REMAINING_FRACTION * apparent_gain:
        return None
    return (
        f"The gain is {'mostly' if gain > 0 else 'only'} formatting: rescoring changes the number "
        f"of errors by {-apparent_gain} here, but by {-gain:+} under Whisper's English normaliser."
    )
