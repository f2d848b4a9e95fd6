"""Reading the N-best lists of ESPnet, Kaldi and NeMo."""

from pathlib import Path

import pytest

import asrlm
from tests.lattice.helpers import summarise_lattices, write_windows_lines

EXPECTED_LISTS = {"u-1": {"the cat": -1.5, "": -2.25, "a cat": -3.0}, "u-2": {"a dog": -0.5}}
WORD_IDS = {"the": "1", "a": "2", "cat": "3", "dog": "4"}
ESPNET_SCORE_PATH = "decode/logdir/output.1/2best_recog/score"
ESPNET_TEXT_PATH = "decode/logdir/output.2/1best_recog/text"


def read_lists(*paths, **options):
    """Return the score of each text, by utterance id."""
    return dict(summarise_lattices(asrlm.read_lattices(*paths, **options)))


@pytest.fixture(autouse=True)
def nbest_files(tmp_path, monkeypatch):
    """Write EXPECTED_LISTS for ESPnet and for Kaldi (at LM weight 11), and a NeMo file."""
    monkeypatch.chdir(tmp_path)
    kaldi_words, graph_costs, acoustic_costs = [], [], []
    for utterance_id, hypotheses in EXPECTED_LISTS.items():
        for rank, (text, score) in enumerate(hypotheses.items(), 1):
            directory = f"decode/logdir/output.{utterance_id[-1]}/{rank}best_recog"
            score_line = f"{utterance_id} tensor({score}, device='cuda:0')"
            write_windows_lines(f"{directory}/text", [f"{utterance_id} {text}"])
            write_windows_lines(f"{directory}/score", [score_line])
            key = f"{utterance_id}-{rank}"
            kaldi_words.append(" ".join([key, *map(WORD_IDS.get, text.split())]))
            graph_costs.append(f"{key} {-score}")
            acoustic_costs.append(f"{key}\t{10 * score}")
    write_windows_lines("words.txt", [f"{word} {word_id}" for word, word_id in WORD_IDS.items()])
    write_windows_lines("kaldi/words", kaldi_words)
    write_windows_lines("kaldi/lmwt", graph_costs)
    write_windows_lines("kaldi/acwt", acoustic_costs[::-1])
    write_windows_lines("nemo.tsv", ["the cat\t-1.5", "\t-2.25", "10 4 x\t-3e0", "a dog\t-4"])


def test_espnet_lists_are_read_from_any_directory_level():
    assert read_lists("decode") == read_lists("decode/logdir") == EXPECTED_LISTS
    rank_directories = Path("decode/logdir/output.1").iterdir()
    assert read_lists(*rank_directories) == {"u-1": EXPECTED_LISTS["u-1"]}


@pytest.mark.parametrize("path", ["kaldi", "kaldi/words"])
def test_kaldi_costs_are_found_next_to_words_and_weighted_like_lattices(path):
    assert read_lists(path, words="words.txt", lm_weight=11) == EXPECTED_LISTS
    assert set(read_lists(path, words="words.txt")["u-1"].values()) == {0}


def test_kaldi_costs_can_be_explicit_or_absent(caplog):
    Path("kaldi/words").rename("best.txt")
    options = {"lm_costs": "kaldi/lmwt", "acoustic_costs": "kaldi/acwt", "lm_weight": 11}
    assert read_lists("best.txt", words="words.txt", **options) == EXPECTED_LISTS
    assert list(read_lists("best.txt", words="words.txt")["u-1"]) == list(EXPECTED_LISTS["u-1"])
    assert "by rank alone" in caplog.text


def test_kaldi_word_ids_require_symbol_table():
    with pytest.raises(asrlm.InputError, match="`words`"):
        read_lists("kaldi")


def test_nemo_lists_are_split_by_list_size():
    assert read_lists("nemo.tsv", list_size=2)["1"] == {"the cat": -1.5, "": -2.25}


def test_nemo_list_size_is_inferred_from_scores():
    lines = [f"w{rank}\t-{rank + index % 2}.5" for index in range(8) for rank in range(3)]
    write_windows_lines("many.tsv", lines)
    assert [len(hypotheses) for hypotheses in read_lists("many.tsv").values()] == [3] * 8


@pytest.mark.parametrize(
    ("written_path", "lines", "input_path", "message"),
    [
        (ESPNET_SCORE_PATH, ["u-1 nan"], "decode", "score, line 1: .*finite"),
        (ESPNET_SCORE_PATH, [], "decode", "score: there is no line for u-1"),
        (ESPNET_TEXT_PATH, ["u-1 a"], "decode", "line 1: u-1 is in two jobs"),
        ("kaldi/words", ["u-1-1 9"], "kaldi", "words, line 1: id 9 is not in words.txt"),
        ("kaldi/words", ["u-1-1 a", "u-1-1 b"], "kaldi", "line 3: the id u-1-1 occurs twice"),
        ("kaldi/words", ["u-1-1 a", "u b"], "kaldi", "line 3: expected ID-RANK"),
        ("kaldi/acwt", ["u-1-1 1"], "kaldi", "acwt: there is no line for u-1-2"),
        ("other/lmwt", [], "nemo.tsv", "nemo.tsv: cannot infer where"),
        ("nemo.tsv", ["a\t-1.0", "b\t-2.0", "c"], "nemo.tsv", "nemo.tsv, line 5: expected a"),
    ],
)
def test_malformed_list_error_names_file_and_line(written_path, lines, input_path, message):
    write_windows_lines(written_path, lines)
    with pytest.raises(asrlm.InputError, match=message):
        read_lists(input_path, words="words.txt")
