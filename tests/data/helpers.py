"""Transcripts with regular word times."""

from asrlm.data.transcript import Transcript, TranscriptDetails, Word

WORD_SECONDS = 0.3


def make_transcript(*parts):
    """Return a transcript of consecutive words. A number among the texts is the next start time."""
    words = []
    start = 0.0
    for part in parts:
        if not isinstance(part, str):
            start = part
            continue
        for text in part.split():
            words.append(Word(text, start, round(start + WORD_SECONDS, 3), 1.0, 1.0))
            start = words[-1].end
    details = TranscriptDetails(tuple(words), 0.0, {})
    return Transcript(" ".join(word.text for word in words), lambda: details)
