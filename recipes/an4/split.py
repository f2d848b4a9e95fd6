"""Splits a manifest as `asrlm am train` does: `python split.py MANIFEST OUTPUT_DIRECTORY`.

It writes the held-out speakers as the manifest dev.jsonl, and the LMs' texts as train.txt and
dev.txt, so that the LMs are not trained on the sentences that they are tuned on.
"""

import json
import os
import sys
from pathlib import Path

from asrlm.acoustic.compact.alphabet import normalise_transcript
from asrlm.acoustic.compact.clips import split_validation_set
from asrlm.data.discovery import find_utterances
from asrlm.data.utterance import Utterance
from asrlm.utils.errors import InputError


def format_manifest_entry(utterance: Utterance) -> str:
    """Return the utterance as a line of a NeMo manifest, with an absolute audio path."""
    entry = {
        "audio_filepath": os.path.abspath(utterance.path),
        "offset": utterance.start,
        "duration": None if utterance.end is None else utterance.end - utterance.start,
        "speaker": utterance.speaker,
        "text": utterance.text,
    }
    return json.dumps(entry)


def split_manifest(manifest_path: str, output_directory: Path) -> None:
    """Write dev.jsonl, dev.txt and train.txt for the manifest's transcribed utterances."""
    utterances = find_utterances(manifest_path)
    transcribed = [utterance for utterance in utterances if utterance.text is not None]
    train_set, dev_set = split_validation_set(transcribed)
    if not dev_set:
        raise InputError(
            f"{manifest_path}: too few transcribed utterances to hold any out, "
            f"got {len(transcribed)}"
        )
    lines_by_file = {
        "dev.jsonl": [format_manifest_entry(utterance) for utterance in dev_set],
        "dev.txt": [normalise_transcript(utterance.text or "") for utterance in dev_set],
        "train.txt": [normalise_transcript(utterance.text or "") for utterance in train_set],
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for file_name, lines in lines_by_file.items():
        (output_directory / file_name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


if __name__ == "__main__":
    try:
        split_manifest(sys.argv[1], Path(sys.argv[2]))
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
