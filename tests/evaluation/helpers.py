"""Random texts, a brute-force aligner and command wrappers that the evaluation tests share."""

import json
from pathlib import Path


def make_random_text(rng, word_count, vocabulary="abcde"):
    return " ".join(rng.choice(list(vocabulary), word_count))


def compute_min_errors(reference, hypothesis):
    """Return the minimum (errors, substitutions) of two word lists, by the textbook recursion."""
    row = [(j, 0) for j in range(len(hypothesis) + 1)]
    for i, reference_word in enumerate(reference, 1):
        previous_row = row
        row = [(i, 0)]
        for j, hypothesis_word in enumerate(hypothesis):
            errors, substitutions = min(previous_row[j + 1], row[j])
            indel_cost = (errors + 1, substitutions)
            errors, substitutions = previous_row[j]
            mismatch = int(reference_word != hypothesis_word)
            row.append(min(indel_cost, (errors + mismatch, substitutions + mismatch)))
    return row[-1]


def format_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def score_file_contents(run, references, hypotheses, *options):
    """Run `asrlm wer` on two texts, and return (errors, words) or its one-line error message."""
    Path("refs").write_text(references, "utf-8", newline="")
    Path("hyps").write_text(hypotheses, "utf-8", newline="")
    result = run("wer", "refs", "hyps", "--json", *options)
    if result.status:
        assert (result.out, result.err.count("\n")) == ("", 1)
        return result.err
    report = json.loads(result.out)
    return report["substitutions"] + report["deletions"] + report["insertions"], report["words"]
