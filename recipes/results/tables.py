"""The command line, which prepares the published sets and runs the accuracy benchmark on them."""

import logging
import subprocess
import sys
from pathlib import Path

import click

from asrlm.utils.errors import InputError

RECIPES_DIRECTORY = Path(__file__).resolve().parent.parent
ACCURACY_SCRIPT = RECIPES_DIRECTORY / "speed" / "accuracy.py"
sys.path.append(str(RECIPES_DIRECTORY / "librispeech"))  # For its download.py.

SET_NAMES_BY_TABLE = {
    "test": ("pitches-test", "calls-test", "meetings-test", "accented-test"),
    "175-files": ("librispeech-175",),
    "dev": ("speeches-dev", "calls-dev", "meetings-dev", "accented-dev", "common-voice-dev"),
    "librispeech": ("librispeech-dev", "librispeech-test"),
}
README_TABLES = ("test", "175-files")

_EXISTING_PATH = click.Path(exists=True, path_type=Path)
_EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.argument("work_directory", type=click.Path(file_okay=False, path_type=Path))
@click.argument("manifests", nargs=-1, type=_EXISTING_PATH)
@click.option(
    "--table",
    "table_names",
    multiple=True,
    type=click.Choice(list(SET_NAMES_BY_TABLE)),
    help="Repeat it for more. Default: test and 175-files, or none if MANIFESTS are given.",
)
@click.option("--model", "models", multiple=True, metavar="NAME", help="Repeat it for more.")
@click.option("--rescore", multiple=True, metavar="LM", help="As for `asrlm transcribe`.")
@click.option("--peer", "has_peer", is_flag=True, help="Add a row for faster-whisper small.")
@click.option("--elitr", type=_EXISTING_DIRECTORY, help="A clone of ELITR/elitr-testset.")
@click.option("--common-voice", type=_EXISTING_DIRECTORY, help="A release's `en` directory.")
@click.option("--mirror", metavar="URL", help="Download https://HOST/PATH from URL/HOST/PATH.")
@click.option("--prepare-only", is_flag=True, help="Write the manifests, and print their paths.")
def main(
    work_directory: Path,
    manifests: tuple[Path, ...],
    table_names: tuple[str, ...],
    models: tuple[str, ...],
    rescore: tuple[str, ...],
    has_peer: bool,
    elitr: Path | None,
    common_voice: Path | None,
    mirror: str | None,
    prepare_only: bool,
) -> None:
    """Download the published sets to WORK_DIRECTORY, and print their WER tables.

    MANIFESTS are sets that are already prepared. They form a table, with no download.
    """
    from corpora import Downloader  # Imports pooch, and download.py from the extended sys.path.
    from speech_sets import PreparedTable, prepare_table

    downloader = Downloader(work_directory / "downloads", mirror)
    local_directories = {"--elitr": elitr, "--common-voice": common_voice}
    tables = {"manifests": PreparedTable(list(manifests), [])} if manifests else {}
    try:
        for name in table_names or (() if manifests else README_TABLES):
            tables[name] = prepare_table(
                SET_NAMES_BY_TABLE[name], work_directory / "sets", downloader, local_directories
            )
    except (InputError, OSError) as error:
        raise click.ClickException(str(error)) from None

    command = [sys.executable, str(ACCURACY_SCRIPT)]
    command += [f"--model={model}" for model in models]
    command += [f"--rescore={lm}" for lm in rescore]
    command += ["--peer"] if has_peer else []
    for name, table in tables.items():
        click.echo("\n\n".join([f"## {name}", *table.notes, ""]), nl=False)
        manifest_paths = [str(path) for path in table.manifest_paths]
        # Emissions are cached by set name, which a prepared manifest can share with a listed set.
        paths = [str(work_directory / "emissions" / name), *manifest_paths]
        if prepare_only:
            click.echo("\n".join(manifest_paths))
        elif exit_status := subprocess.run([*command, *paths]).returncode:
            sys.exit(exit_status)
        click.echo()


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    for logger_name in ("results", "librispeech"):
        logging.getLogger(logger_name).setLevel(logging.INFO)
    main(prog_name="recipes/results/run")
