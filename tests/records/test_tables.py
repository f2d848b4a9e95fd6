"""The layouts, quoting and columns of tables and JSON."""

import csv
import io
import json

import pytest

from asrlm import InputError
from asrlm.records.columns import Purpose
from asrlm.records.formats import detect_format
from asrlm.records.record import LineSource
from tests.records.helpers import parse_records, parse_texts

TEXTS = ["the cat sat", "she went home"]
OBJECTS = [{"ID": "u1", "Text": TEXTS[0]}, {"ID": "u2", "Text": TEXTS[1]}]


@pytest.mark.parametrize("name", ["file.csv", "file"])
@pytest.mark.parametrize(
    "template",
    [
        "wav_filename,wav_filesize,transcript\nu1.wav,10,{}\nu2.wav,20,{}\n",
        "Results of May;;\n\nUtt ID;Sentence;Duration\nu1;{};2,5\n;;\nu2;{};3,1\n",
        "sep=;\nfileName;Transcription\nu1.wav;{}\nu2.wav;{}\n",
        "\tid\ttext\n0\tu1\t{}\n1\tu2\t{}\n",
        "id\ttext\nu1\t{}\n\ufeffid\ttext\nu2\t{}\n",
        "ID,duration,wav,spk_id,wrd\nu1,1.0,a.flac,s,{}\nu2,2.0,b.flac,s,{}\n",
        "id\tstart\tx\tend\ttext\nu1\t0.0\t1.0\t2.0\t{}\nu2\t0.0\t1.0\t2.0\t{}\n",
        "id,raw_text,text\nu1,x,{}\nu2,y,{}\n",
        "u1\t{}\tann\t2.5\nu2\t{}\tbob\t3.1\n",
        "u1 a.flac 950.5 {}\nu2 b.flac 800.0 {}\n".replace(" ", "\t"),
        "u1|the cat.|{}\nu2|she went.|{}\n",
        "A title\nu1\t{}\t2.5\nu2\t{}\t3.1\n",
        "id,text,duration\nu1,{},2.5\nu2,{},3.1\nTotal,,5.6\nAverage,,2.8\n",
        "u1\t{}\tann\t2.5\nu2\t{}\tbob\t3.1\nTOTAL:\t\t\t5.6\n",
        "u1\t{}\tann\t\nu2\t{}\tbob\t3.1\n",
        "wavs/u1.wav|{}\nwavs/u2.wav|{}\n",
        "Datei\tSatz\tDauer\nu1.wav\t{}\t1\nu2.wav\t{}\t2\n",
    ],
)
def test_table_layouts(template, name):
    records = parse_records(template.format(*TEXTS), name)
    assert [record.text for record in records] == TEXTS
    assert "u2" in (records[1].id or records[1].audio_path)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("text_index", [1, 2])
def test_output_of_csv_module_round_trips(delimiter, quoting, text_index):
    texts = ['he said "no"', '"no", he said', f"a{delimiter} b", "two\nlines", "", "text"]
    rows = [["id", "votes"], *([f"u{index}", "2"] for index in range(len(texts)))]
    for row, text in zip(rows, ["text", *texts], strict=True):
        row.insert(text_index, text)
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
    assert parse_texts(file.getvalue()) == texts


def test_bare_quotation_marks_of_common_voice_are_text():
    texts = ['"The cat', 'sat down"', '"No," he said', 'a 5" nail', '"Why']
    rows = "".join(f"c\tu{index}.mp3\t{text}\t2\n" for index, text in enumerate(texts))
    assert parse_texts(f"client_id\tpath\tsentence\tup_votes\n{rows}") == texts


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(OBJECTS),
        json.dumps(OBJECTS, indent=2),
        json.dumps({"version": 1, "data": OBJECTS}, indent=2),
        json.dumps(dict(zip(["u1", "u2"], TEXTS, strict=True))),
        json.dumps({entry["ID"]: {"wrd": entry["Text"]} for entry in OBJECTS}, indent=1),
        "\n".join(map(json.dumps, OBJECTS)),
    ],
)
def test_json_layouts(content):
    records = parse_records(content)
    assert [(record.id, record.text) for record in records] == [("u1", TEXTS[0]), ("u2", TEXTS[1])]


@pytest.mark.parametrize(
    ("content", "purpose", "columns", "chosen_column"),
    [
        ("id,text,sentence\nu1,a b,c d\n", Purpose.REFERENCES, "'text', 'sentence'", "Sentence"),
        ("id,gender,said\nu1,f,c d\n", Purpose.SENTENCES, "'id', 'gender', 'said'", "said"),
        ("id,text,whisper\nu1,c e,c d\n", Purpose.HYPOTHESES, "'text', 'whisper'", "whisper"),
        ("u1\tann\tc d\n", Purpose.REFERENCES, r"2 \('ann'\), 3 \('c d'\)", 3),
    ],
)
def test_ambiguous_columns_are_listed_and_can_be_chosen(content, purpose, columns, chosen_column):
    with pytest.raises(InputError, match=f"{columns}; choose one with `text_column`"):
        parse_records(content, "a.csv", purpose)
    assert parse_texts(content, "a.csv", purpose, text=chosen_column) == ["c d"]


@pytest.mark.parametrize("row_count", [1, 5])
def test_line_break_in_first_row_without_header_is_not_a_title(row_count):
    rows = "".join(f"v{index}\tshe went home\tbob\t3.1\n" for index in range(row_count))
    texts = parse_texts(f'u1\t"the cat\nsat down"\tann\t2.5\n{rows}')
    assert texts == ["the cat\nsat down"] + ["she went home"] * row_count


def test_utterance_whose_text_is_total_is_kept():
    assert parse_texts("text,duration\nthe sum,1.5\ntotal,0.5\n", "a.csv") == ["the sum", "total"]


def test_empty_column_beside_single_words_is_ambiguous():
    with pytest.raises(InputError, match=r"2 \(''\), 3 \('ann'\)"):
        parse_records("u1\t\tann\t2.5\n", "a.tsv", Purpose.HYPOTHESES)


def test_commas_of_prose_do_not_make_a_table():
    lines = ["Hello, world\n", "Yes, it is\n"]
    assert detect_format(LineSource.from_lines("a.csv", lines, lines)) is None


def test_unknown_requested_column_is_rejected():
    with pytest.raises(InputError, match="`text_column` must be one of 'id', 'text', got 'x'"):
        parse_records("id,text\nu1,a\n", text="x")


def test_nlp_keeps_punctuation_speakers_and_times():
    records = parse_records('token|speaker|ts|endTs|punctuation\n"We|1|0.5|1|\ngo|2|||.\n')
    actual = [(record.text, record.speaker, record.end) for record in records]
    assert actual == [('"We', "1", 1.0), ("go.", "2", None)]


def test_column_of_digits_and_underscores_is_the_id():
    records = parse_records("name,text\n84_121123_01,the cat\n84_121123_02,a dog\n", "file.csv")
    assert [record.id for record in records] == ["84_121123_01", "84_121123_02"]
