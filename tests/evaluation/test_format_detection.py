"""Detection of transcript formats, through `asrlm wer`."""

import pytest

from tests.evaluation.helpers import format_json_lines, score_file_contents

# The same two utterances in each format.
FILE_CONTENTS = {
    "kaldi": "s1-a the cat sat\ns2-b on a mat\n",
    "trn": ";; A comment\n<s> the cat sat </s> (S1-A)\non a mat\t(S2-B)\n",
    "ctm": ";; A comment\ns1-a 1 0.5 0.1 cat\ns1-a 1 0.1 0.2 the 0.9\ns1-a 1 10 1 sat\n"
    + "".join(f"s2-b A {i}.0 0.5 {word}\n" for i, word in enumerate(["on", "a", "mat"])),
    "json": format_json_lines(
        {"id": "s1-a", "text": "the cat sat"}, {"id": "s2-b", "text": "on a mat"}
    ),
    "manifest": format_json_lines(
        {"audio_filepath": "x/s1-a.wav", "text": "The cat sat."},
        {"audio_filepath": "s2-b.flac", "text": "On a mat!"},
    ),
    "csv": 'ID;Text\ns1-a;"the cat; sat"\n;\ns2-b;on a mat\n',
    "tsv": 'client_id\tpath\tsentence\nx\ts1-a.mp3\t"The cat sat\ny\ts2-b.mp3\ton a mat\n',
    "lines": "The cat sat.\nOn a mat.\n",
}


@pytest.mark.parametrize("hypothesis_format", FILE_CONTENTS)
@pytest.mark.parametrize("reference_format", FILE_CONTENTS)
def test_every_format_is_detected_from_content(run, reference_format, hypothesis_format):
    # With a byte order mark, trailing spaces, Windows line endings and a final blank line.
    references = "\ufeff" + FILE_CONTENTS[reference_format].replace("\n", " \r\n") + "\r\n"
    hypotheses = FILE_CONTENTS[hypothesis_format].replace("cat", "hat")
    assert score_file_contents(run, references, hypotheses) == (1, 6)


@pytest.mark.parametrize(
    ("references", "hypotheses", "expected"),
    [
        ("the cat sat\na dog ran\n", "the cat sat\na dog run\n", (1, 6)),
        ("\na b\n", "x\na b\n", "--format lines"),
        ("\nit is\n", "x\nit is\n", (1, 2)),
        ("it is\nwe are\n", "it is\n\n", (2, 4)),
        ("it is\n\nwe are\n", "it is\nwe are\n", (0, 4)),
        ("it is\n", "\n", (2, 2)),
        ("it is\nwe are\n", "it is\n", "1 plain lines for 2 references"),
        ("yes\nno\n", "yes\ngo\n", (1, 2)),
        ("1984 was cold\n", "1984 was old\n", "'1984' could be an utterance id or a word"),
        ("1 was cold\n2 was hot\n", "1 was old\n2 was hot\n", (1, 4)),
        ("1 2 3\n4 5 6\n", "1 2 3\n4 5 7\n", "--format kaldi"),
        ("utt1 1 2 3 4\n", "utt1 1 2 3 5\n", (1, 4)),
        ("u1 well (laughs)\n", "u1 well\n", (1, 2)),
        ("talk der hund\n", "talk der mund\n", "'talk' could be an utterance id or a word"),
        ("talk the dog\n", "the fog\n", "--ref-format applies to the references only"),
        ("we're here\n", "were here\n", (1, 2)),
        ("talk\tder hund\n", "talk der mund\n", (1, 2)),
        ("talk der hund\nchat die maus\n", "chat die maus\ntalk der mund\n", (1, 4)),
        (
            "talk der hund\nchat die maus\n",
            "talk der hund\ntalk die maus\n",
            "could be an utterance id",
        ),
        ("talk " + "der hund " * 600, "talk " + "der hund " * 599, (2, 1200)),
        ("der hund " * 600, "der hund " * 599, (2, 1200)),
        ("der hund (talk)\n", "talk der mund\n", (1, 2)),
        ("der hund (talk)\n", "chat der mund\n", "'chat' could be an utterance id or a word"),
        ("u1 it is\nu2 we are\n", "v1 it is\nv2 we are\n", "no reference for v1"),
        ("it is (u1)\nwe are (u2)\nso\n", "u1 it is\n", "line 3: expected a trn line"),
        ("f 1 ann 0.0 1.5 it is\n", "f it is\n", (0, 2)),
        ("f-A it\nf-B is\n", "f A 0.0 1.0 it\nf B 0.0 1.0 is\n", (0, 2)),
        ("id,text\nu1,it is, so\n", "u1 it is\n", "line 2: 3 fields, but the header has 2"),
        ("u1 a { b / c\nu2 { a / b } }\n", "u1 a\n", "u2: the text has an unmatched }"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_ambiguous_file_is_read_correctly_or_rejected(run, references, hypotheses, expected):
    """`expected` is (errors, words), or a fragment of the error message."""
    actual = score_file_contents(run, references, hypotheses)
    if isinstance(expected, str):
        assert expected in actual
    else:
        assert actual == expected


@pytest.mark.parametrize(
    ("references", "hypotheses", "options", "expected"),
    [
        ("talk der hund\n", "talk der mund\n", "--format kaldi", (1, 2)),
        ("talk der hund\n", "talk der mund\n", "--format lines", (1, 3)),
        ("\na b\n", "x\na b\n", "--format lines", (1, 2)),
        ("der\nhund\n\nbellt\n", "der mund bellt", "--format whole", (1, 3)),
        ("der\nhund\n", "u1 der mund\n", "--ref-format whole", (1, 2)),
    ],
)
def test_format_option_overrides_detection(run, references, hypotheses, options, expected):
    assert score_file_contents(run, references, hypotheses, *options.split()) == expected


@pytest.mark.parametrize("ref_format", ["lines", "whole"])
def test_blank_line_is_empty_hypothesis_for_positional_reference(run, ref_format):
    assert score_file_contents(run, "one two\n", "\n", "--ref-format", ref_format) == (2, 2)
