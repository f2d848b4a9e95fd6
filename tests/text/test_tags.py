"""Removal of transcribers' tags from LM text."""

import pytest

from asrlm.text.corpus import Corpus


def normalise(text, **options):
    return "|".join(Corpus.from_lines(text, **options).sentences())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hello [noise] there <unk> [unintelligible]", "hello there"),
        ("so {vocalsound} we <SPOKEN_NOISE> left [vocalized-noise]", "so we left"),
        ("Thank you. (Applause.) Now, go. (Laughter and applause.)", "thank you|now go"),
        ("I went (inaudible) home [inaudible 00:12:03] (Cross-talk.)", "i went home"),
        ("[door slams, background noise]\nwell (clears throat) yes", "well yes"),
        ("It was <i>very</i> good.", "it was very good"),
        ("The bill (his first) passed (Wales).", "the bill his first passed wales"),
        ("Art (music for two voices) sells.", "art music for two voices sells"),
        ("[Th]ese walk[ed] to [the] [Post Office].", "these walked to the post office"),
        ("the <unk> of N <unk>", "the <unk> of n <unk>"),
        ("h i <space> a", "h i <space> a"),
    ],
)
def test_tags_are_removed_and_parenthetical_text_is_kept(text, expected):
    assert normalise(text) == expected


def test_unknown_words_of_a_fixed_vocabulary_survive_a_rare_tag():
    assert normalise("a <unk> b\n" * 20 + "c [ sic ] d").count("<unk>") == 20


def test_tokenised_text_is_unchanged():
    text = "hello [noise] there <unk> (laughter)"
    assert normalise(text, tokenised=True) == text


def test_a_sentence_that_is_only_a_tag_keeps_its_position():
    corpus = Corpus.from_sentences(["a", "[noise]", "b {cough}"], tokenised=False)
    assert list(corpus.sentences()) == ["a", "", "b"]
