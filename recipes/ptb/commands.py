"""What perplexity.py and sizes.py share: running asrlm's commands, and printing tables."""

import shlex
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path


def run_asrlm(*arguments: object) -> str:
    """Log and run `asrlm ARGUMENTS`, and return its standard output. Exit if it fails."""
    command_arguments = [str(argument) for argument in arguments]
    print(shlex.join(["asrlm", *command_arguments]), file=sys.stderr, flush=True)
    process = subprocess.run(
        [sys.executable, "-m", "asrlm", *command_arguments], stdout=subprocess.PIPE, text=True
    )
    if process.returncode:
        sys.exit(process.returncode)
    return process.stdout


def train_unless_exists(model_path: Path, text_path: Path, *options: object) -> Path:
    """Train an LM on tokenised text, and return model_path. An existing model is kept to resume."""
    if not model_path.exists():
        start_time = time.monotonic()
        run_asrlm("lm", "train", text_path, "--tokenised", *options, "-o", model_path)
        minutes = (time.monotonic() - start_time) / 60
        print(f"Training took {minutes:.1f} minutes", file=sys.stderr)
    return model_path


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a Markdown table."""
    print(f"| {' | '.join(header)} |")
    print("|---" * len(header) + "|")
    for row in rows:
        print(f"| {' | '.join(row)} |")
