"""Times `asrlm lattice best`, `nbest` and `prune` beside Kaldi's programs, on one archive.

Each time is that of whole processes, with start-up, reading and writing. Kaldi's programs must be
on PATH; conda-forge's `kaldi` package has them. The functions use files in the working directory.
"""

import contextlib
import random
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click
from processes import measure_shell_command, require_programs
from reporting import MarkdownTable

import asrlm

_KALDI_PROGRAMS = (
    "lattice-copy",
    "lattice-best-path",
    "lattice-prune",
    "lattice-to-nbest",
    "nbest-to-linear",
)
_PRUNING_BEAM = 4
# For each form of archive: its file, and Kaldi's specifiers that write it and read it.
_ARCHIVE_FORMS = {
    "binary": ("lattices.ark", "ark:lattices.ark", "ark:lattices.ark"),
    "gzip": ("lattices.gz", "'ark:| gzip > lattices.gz'", "'ark:gunzip -c lattices.gz |'"),
    "text": ("lattices.txt", "ark,t:lattices.txt", "ark:lattices.txt"),
}
# Like the output of an HMM: ids from a model of this size, each repeated by its self-loop.
_TRANSITION_ID_COUNT = 9000
_SELF_LOOP_PROBABILITY = 0.6
_PLACEHOLDER_IDS = re.compile(r"(?<=,)1(_1)*$", re.M)  # What asrlm writes for its own lattices.


def randomise_transition_ids(archive_text: str) -> str:
    """Return the archive with realistic transition ids instead of the id 1 for every frame."""
    rng = random.Random(0)

    def draw_ids(match: re.Match[str]) -> str:
        ids: list[int] = []
        for _ in match[0].split("_"):
            is_self_loop = ids and rng.random() < _SELF_LOOP_PROBABILITY
            ids.append(ids[-1] if is_self_loop else rng.randint(1, _TRANSITION_ID_COUNT))
        return "_".join(map(str, ids))

    return _PLACEHOLDER_IDS.sub(draw_ids, archive_text)


def write_archive(
    lattices: Sequence[asrlm.Lattice], copy_count: int, form: str, frame_shift: float
) -> None:
    """Write words.txt and the archive, and print its size.

    Both toolkits read the archive, so it is written by Kaldi, from asrlm's output.
    """
    renamed = (replace(lattice, id=f"u{index}") for index, lattice in enumerate(lattices))
    asrlm.write_lattices(renamed, "asrlm.ark", words="words.txt", frame_shift=frame_shift)
    text = randomise_transition_ids(Path("asrlm.ark").read_text())
    with open("asrlm.ark", "w") as file:
        file.writelines(text.replace("u", f"u{copy_index}-") for copy_index in range(copy_count))
    path, write_specifier, _ = _ARCHIVE_FORMS[form]
    measure_shell_command(f"lattice-copy ark:asrlm.ark {write_specifier}")
    lattice_count = copy_count * len(lattices)
    arc_count = copy_count * sum(map(len, lattices))
    megabytes = Path(path).stat().st_size / 1e6
    print(f"{lattice_count:,} lattices, {arc_count:,} arcs, {megabytes:.0f} MB")


def build_commands(form: str, lm_weight: float, nbest_size: int) -> dict[str, str]:
    """Return the shell commands by title. Kaldi prints word ids, while asrlm looks the words up."""
    path, _, read_specifier = _ARCHIVE_FORMS[form]
    kaldi_input = f"--acoustic-scale={1 / lm_weight} {read_specifier}"
    to_nbest = f"lattice-to-nbest --n={nbest_size} {kaldi_input} ark:-"
    to_linear = "nbest-to-linear ark:- ark:/dev/null ark,t:kaldi.nbest ark,t:graph ark,t:acoustic"
    kaldi_prune = f"lattice-prune --beam={_PRUNING_BEAM} {kaldi_input}"
    asrlm_lattice = f'"{sys.executable}" -m asrlm lattice'
    asrlm_input = f"{path} --words words.txt --lm-weight {lm_weight}"
    return {
        "lattice-best-path": f"lattice-best-path {kaldi_input} ark,t:kaldi.best",
        "asrlm lattice best": f"{asrlm_lattice} best {asrlm_input} --format kaldi -o asrlm.best",
        "lattice-to-nbest, nbest-to-linear": f"{to_nbest} | {to_linear}",
        "asrlm lattice nbest": (
            f"{asrlm_lattice} nbest {asrlm_input} -n {nbest_size} -o asrlm.nbest"
        ),
        "lattice-prune, to binary": f"{kaldi_prune} ark:kaldi.pruned",
        "lattice-prune, to text": f"{kaldi_prune} ark,t:kaldi.pruned",
        "asrlm lattice prune, to text": (
            f"{asrlm_lattice} prune {asrlm_input} --beam {_PRUNING_BEAM} -o asrlm.pruned"
        ),
    }


def report_agreement() -> None:
    """Print for how many lattices the two toolkits wrote the same best path."""

    def read_fields(path: str) -> list[list[str]]:
        return [line.split() for line in Path(path).read_text("utf-8").splitlines()]

    words_by_id = {word_id: word for word, word_id in read_fields("words.txt")}
    kaldi_paths = [
        [utterance_id, *map(words_by_id.get, word_ids)]
        for utterance_id, *word_ids in read_fields("kaldi.best")
    ]
    path_pairs = zip(kaldi_paths, read_fields("asrlm.best"), strict=True)
    match_count = sum(kaldi_path == asrlm_path for kaldi_path, asrlm_path in path_pairs)
    print(f"{match_count:,} of {len(kaldi_paths):,} best paths are the same")


@click.command()
@click.argument("paths", metavar="LATTICES...", nargs=-1, required=True)
@click.option("--words", metavar="words.txt", help="The symbol table, for Kaldi's lattices.")
@click.option("--copies", "copy_count", default=1, help="Copies of each lattice in the archive.")
@click.option("--form", type=click.Choice(list(_ARCHIVE_FORMS)), default="binary")
@click.option("--frame-shift", default=0.03, help="Seconds per transition id, for other lattices.")
@click.option("-n", "--nbest", "nbest_size", default=10, help="The size of the N-best lists.")
@click.option("--rounds", "round_count", default=3, help="Runs of each program; the best counts.")
def main(
    paths: tuple[str, ...],
    words: str | None,
    copy_count: int,
    form: str,
    frame_shift: float,
    nbest_size: int,
    round_count: int,
) -> None:
    """Print each program's wall and CPU seconds, and whether the best paths agree."""
    require_programs("Kaldi", _KALDI_PROGRAMS)
    lattices = list(asrlm.read_lattices(*paths, words=words))
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_archive(lattices, copy_count, form, frame_shift)
        commands = build_commands(form, lm_weight=lattices[0].temperature, nbest_size=nbest_size)
        rounds = [
            {title: measure_shell_command(command) for title, command in commands.items()}
            for _ in range(round_count)
        ]
        table = MarkdownTable("Program", "Seconds", "CPU seconds")
        for title in commands:
            seconds, cpu_seconds, _ = min(costs[title] for costs in rounds)
            table.print_row(title, seconds, cpu_seconds)
        report_agreement()


if __name__ == "__main__":
    main()
