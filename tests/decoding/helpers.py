"""Inputs that the decoding tests share."""

from hypothesis import strategies as st

from tests.helpers import LETTERS, make_ctc_alignment, make_log_probs

AB_CHARACTERS = ["<pad>", "|", "a", "b"]
AB_SUBWORDS = ["<pad>", "▁a", "▁ab", "b", "▁", "a"]
AB_LABEL_SETS = st.sampled_from([AB_CHARACTERS, AB_SUBWORDS])
_WRITTEN_TOKENS = """<pad> ▁ ▁Dr ▁Roth ▁paid ▁in ▁a ▁A ▁the ▁The ▁well ▁Well known ▁fee ▁call
    ▁uh ▁Uh ▁I ▁twenty ▁four ▁route ▁sixty ▁six ▁million ▁B ▁$ ▁1 ▁2 ▁5 ▁6 ▁, ▁.
    ▁" ▁– . , ? " - % & B"""
WRITTEN_LABELS = [*_WRITTEN_TOKENS.split(), *"0123456789abcdefghijklmnopqrstuvwxyz"]


def make_text_log_probs(text, labels=LETTERS):
    """Return emissions that unambiguously spell `text`, with a blank after each letter."""
    return make_log_probs(make_ctc_alignment(text), labels)


def get_path_scores(lattice):
    """Return the total score of every word sequence in a small lattice."""
    return {path.text: path.score for path in lattice.nbest(10**5)}


def make_written_log_probs(rows):
    """Return emissions over WRITTEN_LABELS, with a blank after each label or distribution."""
    return make_log_probs([frame for row in rows for frame in (row, "<pad>")], WRITTEN_LABELS)
