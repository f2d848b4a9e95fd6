"""Label files, as each toolkit writes them."""

import gzip
import json

import pytest

from asrlm import Decoder, InputError, Labels
from tests.helpers import make_log_probs

CHARACTER_ROWS = ["a", "|", "c", "a", "t"]
SUBWORD_ROWS = ["▁a", "▁c", "at"]
MMS_IDS = {"|": 0, "a": 1, "c": 2, "t": 3, "[UNK]": 4, "[PAD]": 5}
TOKENIZER = {
    "added_tokens": [{"id": 4, "content": "<pad>"}],
    "model": {"type": "BPE", "vocab": {"<unk>": 0, "at": 3, "▁a": 1, "▁c": 2}},
}
UNIGRAM_TOKENIZER = {"model": {"vocab": [["<unk>", 0], ["▁a", -1], ["▁c", -2], ["at", -3]]}}

# The file's name and contents, and the emissions' columns, of which `_` is the blank.
LABEL_FILES = {
    "mms": ("vocab.json", json.dumps({"xyz": MMS_IDS}), "| a c t ? _"),
    "tokenizer": ("tokenizer.json", json.dumps(TOKENIZER), "? ▁a ▁c at _"),
    "unigram tokenizer": ("tokenizer.json", json.dumps(UNIGRAM_TOKENIZER), "? ▁a ▁c at _"),
    "pyctcdecode": (
        "alphabet.json",
        json.dumps({"labels": ["▁⁇▁", *SUBWORD_ROWS, ""], "is_bpe": True}),
        "? ▁a ▁c at _",
    ),
    "icefall": ("tokens.txt", "▁C 3\n<blk> 0\n<unk> 1\n▁A 2\nAT 4\n#0 5\n#1 6\n", "_ ? ▁a ▁c at"),
    "k2 phones": ("tokens.txt", "<eps> 0\n| 1\na 2\nc 3\nt 4\n#0 5\n", "_ | a c t"),
    "wfst": ("tokens.txt", "<eps> 0\n<blk> 1\n<SPACE> 2\na 3\nc 4\nt 5\n#0 6\n", "_ | a c t"),
    "wenet": ("dict.txt", "<blank> 0\n# 1\n▁a 2\n▁c 3\nat 4\n<sos/eos> 5\n", "_ ? ▁a ▁c at ?"),
    "sherpa": ("tokens.txt", "  0\na 1\nc 2\nt 3\n<blk> 4\n", "| a c t _"),
    "espnet units": ("units.txt", "<unk> 1\n<space> 2\na 3\nc 4\nt 5\n", "_ ? | a c t ?"),
    "espnet": ("tokens.txt", "<blank>\n<unk>\n<space>\na\nc\nt\n<sos/eos>\n", "_ ? | a c t ?"),
    "fairseq": ("dict.ltr.txt", "| 900\nA 500\nT 400\nC 70\n", "_ ? ? ? | a t c"),
    "fairseq unsorted": ("dict.ltr.txt", "A 5\n| 9\nT 4\nC 7\n", "_ ? ? ? a | t c"),
    "fairseq padded": (
        "letters.txt",
        "| 1\nA 1\nT 1 #fairseq:overwrite\nC 1\nmadeupword0000 0\n",
        "_ ? ? ? | a t c ?",
    ),
    "sentencepiece": ("bpe.vocab", "<unk>\t0\n▁a\t-0\n▁c\t-1\n#\t-2\nat\t-3\n", "? ▁a ▁c ? at _"),
    "unigram": ("a.vocab", "<unk>\t0\n▁a\t-2.5\n▁c\t-3.1\nat\t-1e-05\n", "? ▁a ▁c at _"),
    "nemo": ("vocab.txt", "a\nc\n##at\n▁\n", "? ▁a ▁c at ? _"),
    "nemo wordpiece": ("vocab.txt", "[PAD]\n[UNK]\n#\na\nc\n##at\n", "? ? ? ▁a ▁c at _"),
    "deepspeech": ("alphabet.txt", "# A\n#\n#B\n \na\n\\#\nc\nt\n\n# End\n", "| a ? c t _"),
    "speechbrain": (
        "label_encoder.txt",
        "'a' => 1\n' ' => 2\n\"'\" => 3\n'c' => 4\n't' => 5\n'<blank>' => 0\n"
        "================\n'starting_index' => 0\n",
        "_ a | ? c t",
    ),
}


def decode_a_cat(source, columns):
    columns = columns.split()
    labels = CHARACTER_ROWS if "|" in columns else SUBWORD_ROWS
    rows = [row for label in labels for row in ("_", label, "_")]
    return Decoder(source).decode(make_log_probs(rows, columns)).text


@pytest.mark.parametrize("is_saved_on_windows", [False, True])
@pytest.mark.parametrize("toolkit", LABEL_FILES)
def test_decoder_reads_label_file_of_toolkit(tmp_path, toolkit, is_saved_on_windows):
    file_name, text, columns = LABEL_FILES[toolkit]
    if is_saved_on_windows:
        text = "\ufeff" + text.replace("\n", "\r\n") + "\r\n"
    (tmp_path / file_name).write_bytes(text.encode())
    assert decode_a_cat(tmp_path / file_name, columns) == "a cat"


def test_compressed_json_is_read_as_json(tmp_path):
    (tmp_path / "vocab.json.gz").write_bytes(gzip.compress(json.dumps(MMS_IDS).encode()))
    assert decode_a_cat(tmp_path / "vocab.json.gz", "| a c t ? _") == "a cat"


@pytest.mark.parametrize("columns", ["| a c t ? _", "| a c t ? _ ? ?"])
def test_added_tokens_may_or_may_not_have_columns(tmp_path, columns):
    (tmp_path / "vocab.json").write_text(json.dumps(MMS_IDS))
    (tmp_path / "added_tokens.json").write_text('{"</s>": 7, "<s>": 6}')
    assert decode_a_cat(tmp_path / "vocab.json", columns) == "a cat"


def test_language_follows_the_name_of_a_nested_vocabulary(tmp_path):
    path = tmp_path / "vocab.json"
    path.write_text(json.dumps({"tur": {"<pad>": 0}, "azj-script_latin": MMS_IDS}))
    assert decode_a_cat(f"{path}:azj-script_latin", "| a c t ? _") == "a cat"
    with pytest.raises(InputError, match=r"several languages \(tur, azj.* vocab.json:tur"):
        Labels.from_source(path)
    with pytest.raises(InputError, match="no language 'deu'; the languages are tur"):
        Labels.from_source(f"{path}:deu")


def test_ideographic_space_keeps_its_column(tmp_path):
    (tmp_path / "tokens.txt").write_text("<blank>\n\u3000\n日\n", encoding="utf-8")
    assert Labels.from_source(tmp_path / "tokens.txt").names == ("<blank>", "\u3000", "日")


@pytest.mark.parametrize(
    ("file_name", "text", "message"),
    [
        ("tokens.txt", "<blk> 0\na 1\nb 3\n", "tokens.txt: no label has the id 2"),
        ("tokens.txt", "<blk> 0\na 1\nb 1\n", "'a' and 'b' both have the id 1"),
        ("tokens.txt", "<blk> 0\na\nb 2\n", "line 2: expected a label and its id"),
        ("tokens.txt", "\n", "there are no labels"),
        ("config.json", '{"architectures": ["X"]}', "label to id, but 'architectures' has"),
        ("tokenizer.json", '{"model": {"vocab": 3}}', "is malformed"),
        ("bpe.model", "", "pass the .vocab file"),
    ],
)
def test_error_names_the_cause(tmp_path, file_name, text, message):
    (tmp_path / file_name).write_text(text)
    with pytest.raises(InputError, match=message):
        Labels.from_source(tmp_path / file_name)


def test_unknown_label_of_pyctcdecode_is_not_printed():
    labels = ["", "▁⁇▁", *SUBWORD_ROWS]
    log_probs = make_log_probs(["▁a", "▁⁇▁", "at", "", "▁⁇▁"], labels)
    assert Decoder(labels).decode(log_probs).text == Decoder(labels).greedy(log_probs) == "a at"
