"""Assignment of a speaker to each utterance, from a mapping, a utt2spk file or the ids."""

import os
import re
from collections.abc import Mapping, Sequence

from asrlm.records.kaldi import split_table_line
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike, read_lines

# Speakers by utterance id, the path of a utt2spk file, a pattern that finds the speaker in an id,
# or None to use the prefix of each id.
SpeakerSource = Mapping[str, str] | PathLike | re.Pattern[str] | None

_ID_PREFIX_PATTERN = re.compile(r"([^-_]+)[-_]")


def resolve_speakers(ids: Sequence[str], source: SpeakerSource) -> tuple[list[str] | None, str]:
    """Return the speaker of each of `ids`, and a description of the source for the reports.

    If `source` is None, the speaker of an id such as `1998-15444-0000` is its prefix. The result
    is (None, "") if some id has no prefix or all prefixes are equal.
    """
    if source is None:
        prefixes = [match[1] for match in map(_ID_PREFIX_PATTERN.match, ids) if match]
        if len(prefixes) == len(ids) and len(set(prefixes)) > 1:
            return prefixes, "each id up to its first - or _"
        return None, ""

    if isinstance(source, re.Pattern):
        speakers = [_extract_speaker(source, utterance_id) for utterance_id in ids]
        return speakers, f"the pattern {source.pattern} in each id"

    if isinstance(source, Mapping):
        description = "the references"
        utt2spk = source
    else:
        description = os.fspath(source)
        utt2spk = read_utt2spk(source)
    for utterance_id in ids:
        if utterance_id not in utt2spk:
            raise InputError(f"{description}: there is no speaker for utterance {utterance_id}")
    return [str(utt2spk[utterance_id]) for utterance_id in ids], description


def _extract_speaker(pattern: re.Pattern[str], utterance_id: str) -> str:
    """Return the first group of the match, or the whole match if `pattern` has no groups.

    The result is in lower case, because the case of a speaker varies within NIST's ids.
    """
    match = pattern.search(utterance_id)
    group_index = 1 if pattern.groups else 0
    if not match or not match[group_index]:
        raise InputError(
            f"the speaker pattern {pattern.pattern} matches no speaker in the id {utterance_id}"
        )
    return match[group_index].lower()


def read_utt2spk(path: PathLike) -> dict[str, str]:
    """Return the speakers by utterance id from a Kaldi utt2spk file. A line may be repeated."""
    utt2spk: dict[str, str] = {}
    for line_number, line in read_lines(path):
        utterance_id, speaker = split_table_line(line)
        field_count = 1 + len(speaker.split())
        if field_count != 2:
            raise InputError(
                f"{path}, line {line_number}: expected 2 fields (UTTERANCE-ID SPEAKER), "
                f"got {field_count}"
            )
        if utt2spk.setdefault(utterance_id, speaker) != speaker:
            raise InputError(
                f"{path}, line {line_number}: utterance {utterance_id} has two speakers, "
                f"{utt2spk[utterance_id]} and {speaker}"
            )
    return utt2spk
