"""Tests of sentence splitting and verbalisation, through Corpus."""

import gzip
import lzma
import re
import textwrap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asrlm
from asrlm.text.verbalisation.numbers import verbalise_cardinal
from tests.helpers import require_shared_data

PROSE = [
    "It was late when Mr. Brown came home, and the house stood dark among the trees by the river.",
    "He knocked twice on the door, but nobody in London had been told that he was coming back.",
    '"Is anyone there?" he called, and I heard him from the room at the top of the narrow stairs.',
    "We had waited for 3 days, and Anne had given up all hope of seeing him before the winter.",
]


def verbalise_to_list(text, **options):
    return list(asrlm.Corpus.from_lines(text, **options).sentences())


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("Dr. Smith took 2.5 mg.", "doctor smith took two point five milligrams"),
        ("Mr. and Mrs. J. R. Jones", "mister and missus j r jones"),
        ("Mr Jones of St. Paul", "mister jones of saint paul"),
        ("On Baker St. They left.", "on baker street|they left"),
        ("It is $2.50, or £1.", "it is two dollars fifty cents or one pound"),
        ("$3.5 million or €5m", "three point five million dollars or five million euros"),
        ("1,204 in 1905", "one thousand two hundred and four in nineteen oh five"),
        ("in 2005 and the 1990s", "in two thousand and five and the nineteen nineties"),
        ("Jan. 5, 2021", "january fifth twenty twenty one"),
        ("the 3 March or the 22nd", "the third of march or the twenty second"),
        ("At 3:05 p.m. or 9:00.", "at three oh five p m or nine o'clock"),
        ("-5 °C and 3%", "minus five degrees celsius and three percent"),
        ("A 5-km run in Los Angeles", "a five kilometre run in los angeles"),
        ("Up to 60 mph, or 1 m/s", "up to sixty miles per hour or one metre per second"),
        ("2½ or 3/4 or 10-20", "two and a half or three quarters or ten to twenty"),
        ("No. 007, 555-0142", "number zero zero seven five five five zero one four two"),
        ("Henry VIII, World War II and I", "henry the eighth world war two and i"),
        ("Cats, e.g. lions, etc. They purr!", "cats for example lions et cetera|they purr"),
        ("The U.S. Army & the MP3", "the u s army and the mp three"),
        ("'Don’t,' said the boys' aunt.", "don't said the boys aunt"),
        ('"Stop!" he said. "Why?" Nobody knew.', "stop he said|why|nobody knew"),
        ("hello there. how are you?", "hello there|how are you"),
        ("See https://www.example.com/a?b=1 [2] 😀", "see example dot com"),
        (" = = The Plot = = \n It 's well @-@ made . <unk> cost $ 1 @,@ 000 @.@ 5 . ",
         "the plot|it's well made|<unk> cost one thousand point five dollars"),
        ("# Jobs\n- buy milk\n- call home\n2. Then rest.", "jobs|buy milk|call home|then rest"),
        ("Turn on the light\nOpen the door", "turn on the light|open the door"),
        ("He found an exam-\nple of it. It was well-\nknown, known well.",
         "he found an example of it|it was well known known well"),
    ],
)  # fmt: skip
def test_from_lines_verbalises_english(written, expected):
    assert verbalise_to_list(written) == expected.split("|")


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("Dr. Roth kam am 3. Mai mit 2 Kindern. Es ist spät!",
         "dr roth kam am 3 mai mit 2 kindern|es ist spät"),
        ("Il a payé 2,5 € pour le café.", "il a payé 2,5 € pour le café"),
        ("У меня 3 кошки. Привет!", "у меня 3 кошки|привет"),
        ("我有3个苹果。你好！", "我有3个苹果|你好"),
        ("मेरे पास 2 किताबें हैं। काम", "मेरे पास 2 किताबें हैं|काम"),
        ("It was 2 of the 3 that we had.\nDas ist nicht 5.",
         "it was two of the three that we had|das ist nicht 5"),
    ],
)  # fmt: skip
def test_from_lines_does_not_verbalise_other_languages(written, expected):
    assert verbalise_to_list(written) == expected.split("|")


def test_from_lines_does_not_join_lines_without_full_stops():
    lines = ["N people met mr. glass", "he left acme inc. in N", "Nobody came", "it rained"] * 3
    assert len(verbalise_to_list(lines)) == len(lines)


def test_from_lines_uses_explicit_language():
    assert verbalise_to_list("Taxi 5.", language="de") == ["taxi 5"]
    assert verbalise_to_list("Les Misérables 2", language="en-GB") == ["les misérables two"]


@pytest.mark.parametrize("width", [40, 60, 72, 79])
@pytest.mark.parametrize("line_separator", ["\n", "\n\n", "\r\n"])
def test_from_lines_is_invariant_to_hard_wrapping(width, line_separator):
    paragraphs = ["Chapter One", " ".join(PROSE), " ".join(PROSE[::-1])]
    wrapped = "\n\n".join(line_separator.join(textwrap.wrap(text, width)) for text in paragraphs)
    assert verbalise_to_list(wrapped) == verbalise_to_list(["Chapter One", *PROSE, *PROSE[::-1]])
    assert len(verbalise_to_list(wrapped)) == 9


def test_from_lines_preserves_normalised_lines_among_written_text():
    normalised_lines = [
        "mr smith of st paul etc",
        "'tis the boys' ii",
        "w1 <unk> ah0",
        "żółw 你好",
        "a | c a t",
        "▁a ▁c at",
    ]
    assert (
        verbalise_to_list(normalised_lines)
        == verbalise_to_list([line.upper() for line in normalised_lines])
        == normalised_lines
    )
    assert (
        verbalise_to_list([*PROSE, *normalised_lines])[-len(normalised_lines) :] == normalised_lines
    )


def test_verbalisation_preserves_normalised_corpora_and_normalises_wikitext():
    references = require_shared_data("emissions/dev-other.ref.txt").read_text().splitlines()
    with lzma.open(require_shared_data("text/books/part-0.txt.xz"), "rt") as file:
        normalised_lines = [line.split(" ", 1)[1] for line in references] + file.read(10**6).split(
            "\n"
        )[:-1]
    assert verbalise_to_list(normalised_lines) == normalised_lines
    wiki_sentences = list(
        asrlm.Corpus.read(require_shared_data("text/wikitext-2/valid.txt.xz")).sentences()
    )
    assert 18 < np.mean([len(sentence.split()) for sentence in wiki_sentences]) < 25
    assert (
        sum(bool(re.search(r"[\d@=.A-Z]", sentence)) for sentence in wiki_sentences)
        < len(wiki_sentences) / 500
    )


def test_read_is_invariant_to_block_size(tmp_path, monkeypatch):
    text = "\n\n".join([textwrap.fill(" ".join(PROSE * 2), 70)] * 9)
    (tmp_path / "text.gz").write_bytes(gzip.compress(text.encode()))
    expected = verbalise_to_list(text)
    monkeypatch.setattr("asrlm.text.corpus._BLOCK_CHARACTERS", 1000)
    assert (
        list(asrlm.Corpus.read(tmp_path / "text.gz").sentences())
        == verbalise_to_list(text)
        == expected
    )


@given(st.integers(0, 10**15 - 1))
def test_verbalise_cardinal_round_trips_through_a_parser(value):
    values_below_100 = {verbalise_cardinal(n): n for n in range(100)}
    scales = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
    total = group = 0
    for word in verbalise_cardinal(value).replace(" and", "").split():
        if word in scales:
            total, group = total + group * scales[word], 0
        else:
            group = group * 100 if word == "hundred" else group + values_below_100[word]
    assert total + group == value


FRAGMENTS = ["0", "1", "9", "00", "12", "1999", *".,:/-$%'\"([]=#½²٣°"]
FRAGMENTS += ["Dr", "St", "No", "IV", "May", "th", "s", "m", "é"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*FRAGMENTS, " ", " ", "\n"]), max_size=14).map("".join))
def test_from_lines_removes_english_digits_and_is_idempotent(text):
    sentences = verbalise_to_list(f"Well, {text}".replace("\n", "\nWell, "), language="en")
    assert not re.search(r"\d", " ".join(sentences))
    assert verbalise_to_list(sentences) == sentences
    lines = text.split("\n")
    assert len([*asrlm.Corpus.from_sentences(lines, tokenised=False).sentences()]) == len(lines)
