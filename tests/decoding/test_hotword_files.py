"""Hotword files, as people and spreadsheets save them."""

import csv
import itertools
from pathlib import Path

import pytest

from asrlm import Hotword, InputError
from asrlm.decoding.hotword import MAX_HOTWORDS
from asrlm.decoding.hotword_files import parse_hotword_lines
from asrlm.decoding.hotwords import freeze_hotwords

NAMES = [Hotword("Boocock"), Hotword("Yahya"), Hotword("Caliph")]
FULL_NAMES = [Hotword("Ann Boocock"), Hotword("John Yahya")]
WEIGHTED = [Hotword("Boocock", 2.5), Hotword("Yahya", -3)]


def parse_text(text):
    return parse_hotword_lines(text.splitlines(keepends=True), "names.txt")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Boocock, Yahya, Caliph\n", NAMES),
        ("Boocock;Yahya;\r\n;;\r\nCaliph;;\r\n", NAMES),
        ('"Boocock", "Yahya",\n"Caliph"\n', NAMES),
        ("Boocock、Yahya，Caliph", NAMES),
        ("Names:\nBoocock\nYahya\nCaliph\n", NAMES),
        ("id,Keyword\n1,Boocock\n2,Yahya\n3,Caliph\n4,\n", NAMES),
        ("First\tLast\nAnn\tBoocock\nJohn\tYahya\n", FULL_NAMES),
        ("Staff,,\n\nLast name,First name,Room\nBoocock,Ann,100\nYahya,John,2\n", FULL_NAMES),
        ("sep=;\nName;Surname\nAnn;Boocock\nJohn;Yahya\n", FULL_NAMES),
        ("Boocock,2.5\nYahya,-3\n", WEIGHTED),
        ("Boocock\t2.5E+00\nYahya\t-3\n", WEIGHTED),
        ("Boocock;2,5\nYahya;\u22123\n", WEIGHTED),
        ('Boocock,"2,5"\nYahya : -3,0\n', WEIGHTED),
        ("Boocock: 2,5, Yahya: -3\n", WEIGHTED),
        ("WEIGHT;PHRASE\n2,5;Boocock\n-3;Yahya\n", WEIGHTED),
        ("Begriff;Gewicht\nBoocock;2,5\nYahya;-3\n", WEIGHTED),
        ("text,spoken,weight\nAT&T,a t t | att,5\n", [Hotword("AT&T", 5, ("a t t", "att"))]),
        ("AT&T\t5,5\tA T T\n", [Hotword("AT&T", 5.5, ("A T T",))]),
        ('"Smith, John" : 4\n', [Hotword("Smith, John", 4)]),
        ("Acme, Inc.\n10,000 Maniacs\n", [Hotword("Acme, Inc."), Hotword("10,000 Maniacs")]),
        ("name, rank\n", [Hotword("name"), Hotword("rank")]),
        ("C#\n#MeToo\n# A comment, with a comma\n", [Hotword("C#"), Hotword("#MeToo")]),
    ],
)
def test_file_gives_its_hotwords(text, expected):
    assert parse_text(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Ann\tBoocock\n", "line 1: 'Boocock' after a tab could be a last name"),
        ("1\tboocock\n", "line 1: expected a hotword in the first column"),
        ("cat\nAT&T,a t t,5\n", "line 2: cannot tell whether"),
        ("Boocock,2,5\n", "line 1: cannot tell whether"),
        ("AT&T = a t t, a t and t\n", "line 1: cannot tell whether"),
        ("text,weight\ncat,2,5\n", "line 2: there are 3 cells under 2 column titles"),
        ("text,weight\ncat,high\n", "line 2: a weight must be a number, got 'high'"),
        ('cat\n"Ann\nBoocock"\n', "line 2: a quotation mark is not closed"),
        ("text,weight\n,2\n", "line 1: there are no hotwords under this header"),
    ],
    ids=range(9),
)
def test_ambiguous_line_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=f"names.txt, {message}"):
        parse_text(text)


def test_limit_stops_reading_at_once():
    with pytest.raises(InputError, match="names.txt: there are more than 100,000"):
        parse_hotword_lines(itertools.repeat("cat\n"), "names.txt")
    with pytest.raises(InputError, match="names.txt: there are more than 100,000"):
        parse_text("cat," * 2 * MAX_HOTWORDS)
    with pytest.raises(InputError, match="at most 100,000"):
        freeze_hotwords(itertools.repeat("cat"))


@pytest.mark.parametrize("field_size_limit", [131_072, 10_000_000])
@pytest.mark.parametrize(
    "text",
    ["b" * 1001, "a = " + "b" * 1001, "a," + "b" * 200_000, 'a,"' + "b," * 70_000 + '"'],
    ids=["text", "spoken", "cell", "quoted"],
)
def test_long_hotword_is_refused_whatever_the_csv_limit(text, field_size_limit):
    old_limit = csv.field_size_limit(field_size_limit)
    try:
        with pytest.raises(
            InputError, match="names.txt, line 2: a hotword must have at most 1,000"
        ):
            parse_text(f"cat\n{text}\n")
    finally:
        csv.field_size_limit(old_limit)


def test_length_limit_applies_to_each_hotword_of_a_long_line():
    assert parse_text(",".join(["b" * 1000] * 200)) == [Hotword("b" * 1000)] * 200


def test_string_is_a_file_only_with_a_suffix_or_a_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("names.txt", "names"):
        Path(name).write_text("Boocock\nYahya\nCaliph\n")
    Path("names.json").write_text('["Boocock", "Yahya", "Caliph"]')
    for source in ("names.txt", "./names", "names.json", Path("names"), "Boocock, Yahya, Caliph"):
        assert list(freeze_hotwords(source)) == NAMES
    assert freeze_hotwords("names") == (Hotword("names"),)
    assert freeze_hotwords("AC/DC") == (Hotword("AC/DC"),)
    with pytest.raises(InputError, match="missing.txt: No such file"):
        freeze_hotwords("missing.txt")
