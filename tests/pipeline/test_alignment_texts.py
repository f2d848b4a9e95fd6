"""The files that give the text for forced alignment."""

import pytest

from asrlm import InputError
from asrlm.pipeline.alignment import read_candidate_texts


@pytest.mark.parametrize(
    "content",
    [
        "1\n00:00:00,100 --> 00:00:01,000\n<i>a</i>\n\n2\n00:00:01,000 --> 00:00:02,000\ncat\n",
        "path,sentence\nother.mp3,the dog\ntalk.mp3,a cat\n",
        '{"id": "other", "text": "a cat"}',
        "talk A ann 0.0 1.0 {a/the} cat\n",
        "a cat (talk)\nthe dog (other)\n",
    ],
)
def test_transcript_formats_give_only_their_words(tmp_path, content):
    (tmp_path / "words").write_text(content)
    assert read_candidate_texts(str(tmp_path / "words"), ["talk"]) == {"talk": ["a cat"]}


def test_other_utterances_are_not_aligned(tmp_path):
    (tmp_path / "words").write_text("u1 a cat\nu2 the dog\n")
    with pytest.raises(InputError, match="there is no line for u3"):
        read_candidate_texts(str(tmp_path / "words"), ["u3"])
