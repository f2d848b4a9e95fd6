from hypothesis import given
from hypothesis import strategies as st

from asrlm.text.word_table import WordTable


@given(st.lists(st.text("ab\x01\x1f!é \t\n", max_size=40), max_size=60))
def test_encode_lines_matches_bytes_split_and_assigns_unique_ids(texts):
    table = WordTable()
    text_that_grows_table = " ".join(map(str, range(700)))
    for text in [*texts, text_that_grows_table]:
        actual = [table.words[word_id] for word_id in table.encode_lines(text.encode())]
        expected = f"{text}\n".encode().replace(b"\n", b" </s> ").split()
        assert actual == [word.decode() for word in expected]
    assert len(set(table.words)) == len(table.words)
