"""The fields of CTM and STM records."""

import pytest

from asrlm import InputError
from tests.records.helpers import parse_records

ALTERNATION = "f A * * <ALT_BEGIN>\nf A 1.0 0.5 a\nf A 1.5 0.5 b\nf A * * <ALT>\nf A * * @\n"


def test_ctm_alternation_is_one_record_with_timed_branches():
    word, alternation = parse_records(f"f A 0.5 0.25 x;tag 0.9\n{ALTERNATION}f A * * <ALT_END>\n")
    assert word[:8] == (1, "x", "f", None, None, "A", 0.5, 0.75)
    assert (alternation.text, alternation.start, alternation.end) == ("{ a b / @ }", 1.0, 2.0)
    starts = [[word.start for word in branch] for branch in alternation.alternatives]
    assert starts == [[1.0, 1.5], []]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ALTERNATION, "line 1: <ALT_BEGIN> has no"),
        ("f A * * <ALT>", "line 1: <ALT> occurs without"),
    ],
)
def test_ctm_rejects_unbalanced_alternation(content, message):
    with pytest.raises(InputError, match=message):
        parse_records(content)


def test_stm_keeps_segments_and_marks_excluded_ones():
    speech, excluded, silence = parse_records(
        ";; A comment\nf 1 ann 0.5 2 <o,f0,female> a <unk>\n"
        "f 1 gap 2 3.0 IGNORE_TIME_SEGMENT_IN_SCORING\nf 1 ann 3 4.0\n"
    )
    assert speech[:8] == (2, "a <unk>", "f", None, "ann", "1", 0.5, 2.0)
    assert (excluded.text, excluded.is_excluded, silence.text) == ("", True, "")
