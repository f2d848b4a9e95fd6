"""The formats in which `Decoder` accepts labels."""

import json

import pytest

from asrlm import Decoder, InputError, Labels
from tests.helpers import LETTERS, make_ctc_alignment, make_log_probs

REVERSED_PAIRS = list(enumerate(LETTERS))[::-1]
LABEL_FILES = {
    "vocab.json": json.dumps({name: label for label, name in REVERSED_PAIRS}),
    "list.json": "\ufeff" + json.dumps(LETTERS),
    "native.json": json.dumps(Labels(tuple(LETTERS), 0, 0.04).to_json()),
    "tokens.txt": "".join(
        f"{name.replace('|', ' ')}\t{label}\r\n" for label, name in REVERSED_PAIRS
    ),
    "plain.txt": "\n".join(LETTERS) + "\n\n",
    "space.txt": "\n".join(LETTERS).replace("|", " "),
}


@pytest.mark.parametrize("file_name", LABEL_FILES)
def test_decoder_reads_label_file(tmp_path, file_name):
    path = tmp_path / file_name
    path.write_bytes(LABEL_FILES[file_name].encode())
    assert Decoder(path).decode(make_log_probs(make_ctc_alignment("the cat"))).text == "the cat"


def test_decoder_rejects_non_consecutive_label_ids():
    with pytest.raises(InputError, match="each once"):
        Decoder({"<pad>": 0, "a": 2})
