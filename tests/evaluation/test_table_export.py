"""The table of error rates as Markdown, CSV and LaTeX."""

import csv
import io
from pathlib import Path

import pytest

import asrlm


def make_texts(text):
    return {f"s{index % 8}-{index}": text for index in range(16)}


def format_named_system(name, table_format):
    return asrlm.compare(["a"], {name: ["a"]}).format_table(table_format)


@pytest.fixture(scope="module")
def comparison():
    systems = {"old": make_texts("a x"), "new": make_texts("a b")}
    return asrlm.compare(make_texts("a b"), systems)


def test_markdown_has_intervals_and_p_values(comparison):
    header, rule, old, new = comparison.format_table().split("\n")
    assert header.startswith("| System | WER % |      95% CI | Sub | Del | Ins | Words | CER % |")
    assert rule.startswith("|:-------|------:|")
    assert old.startswith("| old    | 50.00 | 50.00–50.00 |  16 |   0 |   0 |    32 |")
    assert float(new.split("|")[-2]) == pytest.approx(comparison.differences[0].p_value, abs=1e-3)


def test_csv_has_one_number_in_each_cell_and_rows_for_speakers(comparison):
    rows = list(csv.DictReader(io.StringIO(comparison.format_table("csv", by_speaker=True))))
    assert len(rows) == 2 * 9
    actual = [(row["Speaker"], row["Words"], row["95% CI high"]) for row in rows[7:9]]
    assert actual == [("s7", "4", ""), ("All", "32", "50.00")]


def test_latex_is_a_tabular_environment(comparison):
    lines = comparison.format_table("latex").split("\n")
    assert (lines[0], lines[-1]) == (r"\begin{tabular}{lrrrrrrrrr}", r"\end{tabular}")
    assert r"WER \%" in lines[2]
    assert "50.00--50.00" in lines[4]


@pytest.mark.parametrize(
    ("table_format", "name", "expected"),
    [
        ("markdown", "a|b\n*c* <i> _d_ e_f\\", r"a\|b \*c\* \<i\> \_d\_ e_f\\"),
        ("markdown", "![x](y) &amp; `z`", r"!\[x\](y) \&amp; \`z\`"),
        ("csv", '=SUM(1,"2")', '"\'=SUM(1,""2"")"'),
        ("csv", "\t@a", "' @a,"),
        ("csv", "-a", "'-a,"),
        ("latex", r"[a]_b & 5% \input{x}", r"{[}a]\_b \& 5\% \textbackslash{}input\{x\}"),
        ("latex", "a--b <c> ^~#$", r"a-{}-b \textless{}c\textgreater{} \textasciicircum{}"),
    ],
)
def test_names_are_escaped(table_format, name, expected):
    assert expected in format_named_system(name, table_format)


def test_unknown_format_is_rejected(comparison):
    with pytest.raises(asrlm.InputError, match="`format` must be one of markdown, csv, latex"):
        comparison.format_table("html")


def test_wer_command_prints_only_the_table(run):
    Path("refs").write_text("ann-1 a b\nbob-1 c d\n")
    Path("hyps").write_text("ann-1 a b\nbob-1 c\n")
    output = run("wer", "refs", "hyps", "--table", "csv", "--by-speaker").out
    assert output.splitlines()[2:] == [
        "hyps,bob,50.00,,,0,1,0,2,66.67,100.00",
        "hyps,All,25.00,,,0,1,0,4,33.33,50.00",
    ]
    assert run("wer", "refs", "hyps", "--table", "csv", "--json").status == 2


def make_set_comparison(*texts):
    """Return the comparison of systems a_1, b and c, each with one text in all 12 utterances."""
    systems = {name: [text] * 12 for name, text in zip(("a_1", "b", "c"), texts, strict=True)}
    return asrlm.compare(["w x y z"] * 12, systems)


@pytest.fixture(scope="module")
def set_comparisons():
    return {
        "dev_1": make_set_comparison("w x", "w x y", "w x y z"),
        "test": make_set_comparison("w x y", "w", "w x y"),
    }


def test_set_table_has_wers_means_and_letters_of_worse_systems(set_comparisons):
    assert asrlm.format_set_table(set_comparisons, "csv").split("\n") == [
        ",System,dev_1,dev_1 better than,test,test better than,Mean",
        "a,a_1,50.00,,25.00,b,37.50",
        "b,b,25.00,a,75.00,,50.00",
        "c,c,0.00,ab,25.00,b,12.50",
    ]


def test_latex_set_table_has_bold_minima_superscripts_and_method(set_comparisons):
    lines = asrlm.format_set_table(set_comparisons, "latex").split("\n")
    cells = [[cell.strip() for cell in line.removesuffix(r"\\").split("&")] for line in lines]
    assert lines[0] == r"\begin{tabular}{llr@{}lr@{}lr}"
    assert cells[2] == ["", "System", r"dev\_1", "", "test", "", "Mean"]
    assert cells[4][:5] == ["a", r"a\_1", "50.00", "", r"\textbf{25.00}"]
    assert cells[6][2:4] == [r"\textbf{0.00}", r"\textsuperscript{ab}"]
    assert "Holm's correction for 3 pairs" in lines[-3]
    assert lines[-1].startswith("% test: 48 words, resampled by utterance (12); case")


def test_set_table_rejects_sets_with_different_systems(set_comparisons, comparison):
    with pytest.raises(asrlm.InputError, match="other: expected the systems"):
        asrlm.format_set_table({**set_comparisons, "other": comparison})


def test_wer_command_replaces_set_in_paths_and_names_systems(run):
    for set_name, hypothesis in (("dev", "a b"), ("test", "a")):
        Path(f"{set_name}.ref").write_text("u1 a b\n")
        Path(f"{set_name}.hyp").write_text(f"u1 {hypothesis}\n")
    arguments = "wer", "{set}.ref", "{set}.hyp", "--set", "dev", "--set", "test", "--table", "csv"
    assert run(*arguments).out.endswith("\na,hyp,0.00,,50.00,,25.00\n")
    assert "\na,Ours," in run(*arguments, "--name", "Ours").out
    assert "--name for each of the 1 systems" in run(*arguments, "--name=a", "--name=b").err
    assert "must contain {set}, got dev.hyp" in run(*arguments, "dev.hyp").err
    assert "\nOurs " in run("wer", "dev.ref", "dev.hyp", "--name", "Ours").out
