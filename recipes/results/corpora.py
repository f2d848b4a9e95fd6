"""A reader for each corpus, which finds the audio and the references of an id list."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import ami
from download import OPENSLR_URL, download_file, download_set

import asrlm
from asrlm.utils.errors import add_error_context
from asrlm.utils.files import read_json, read_lines

GITHUB_URL = "https://raw.githubusercontent.com"
HARPER_VALLEY_URL = f"{GITHUB_URL}/cricketclub/gridspace-stanford-harper-valley/HEAD/data"
SPEECHOCEAN_URL = f"{GITHUB_URL}/jimbozhang/speechocean762"
SPEECHOCEAN_TEXT_COMMIT = "2998da700ae1aa87adf78b3b13a1b1a2a8ffb87b"  # The texts have revisions.
AMI_URL = "https://groups.inf.ed.ac.uk/ami"
AMI_ANNOTATIONS_NAME = "ami_public_manual_1.6.2.zip"
AMI_ANNOTATIONS_SHA256 = "b56e5babb2496b8795deeeda7e71178d7fbc9963f94276cf2a3f4b56ebbc9f9d"
ELITR_COMMIT = "6f202df23e4e"  # It has the verbatim transcripts of ESIC.
COMMON_VOICE_TABLES = ("validated.tsv", "other.tsv", "invalidated.tsv")

_NON_SPEECH_TAG = re.compile(r"\[.*?\]|<.*?>")  # As in [noise] and <unk>.


class Span(NamedTuple):
    """A part of a recording, in seconds."""

    offset: float
    duration: float


class Clip(NamedTuple):
    """An audio file, or a span of one, with its reference."""

    audio_path: Path
    text: str
    span: Span | None = None


IdList = Mapping[str, Sequence[Span]]  # An id without spans is a whole recording.


@dataclass(frozen=True)
class Downloader:
    """Downloads publishers' files to `directory`, where later runs find them."""

    directory: Path
    mirror_url: str | None = None  # It serves https://HOST/PATH as MIRROR/HOST/PATH.

    def resolve_url(self, url: str) -> str:
        """Return the URL on the mirror, if there is one."""
        if self.mirror_url is None:
            return url
        return f"{self.mirror_url.rstrip('/')}/{url.removeprefix('https://')}"

    def fetch_file(self, url: str, relative_path: str, sha256: str | None = None) -> Path:
        """Download `url` to `relative_path` unless that exists, and return the file's path."""
        path = self.directory / relative_path
        download_file(self.resolve_url(url), path, sha256)
        return path


def read_calls(downloader: Downloader, id_list: IdList) -> Iterator[Clip]:
    """Yield utterances of HarperValleyBank. An id is CALL_agent or CALL_caller."""
    for channel_id, spans in id_list.items():
        call_id, role = channel_id.split("_")
        audio_url = f"{HARPER_VALLEY_URL}/audio/{role}/{call_id}.wav"
        audio_path = downloader.fetch_file(audio_url, f"calls/{channel_id}.wav")
        transcript_url = f"{HARPER_VALLEY_URL}/transcript/{call_id}.json"
        transcript_path = downloader.fetch_file(transcript_url, f"calls/{call_id}.json")
        texts_by_offset = {
            segment["start_ms"] / 1000: segment["human_transcript"]
            for segment in read_json(transcript_path)
            if segment["speaker_role"] == role
        }
        for span in spans:
            if span.offset not in texts_by_offset:
                cause = f"no segment of the {role} starts at {span.offset} s"
                raise asrlm.InputError(f"{transcript_path}: {cause}")
            yield Clip(audio_path, _NON_SPEECH_TAG.sub("", texts_by_offset[span.offset]), span)


def read_meetings(downloader: Downloader, id_list: IdList) -> Iterator[Clip]:
    """Yield spans of AMI's headset mixes, with the words of all speakers. An id is a meeting."""
    archive_url = f"{AMI_URL}/AMICorpusAnnotations/{AMI_ANNOTATIONS_NAME}"
    archive_path = downloader.fetch_file(
        archive_url, f"meetings/{AMI_ANNOTATIONS_NAME}", AMI_ANNOTATIONS_SHA256
    )
    for meeting_id, spans in id_list.items():
        audio_name = f"{meeting_id}.Mix-Headset.wav"
        audio_url = f"{AMI_URL}/AMICorpusMirror/amicorpus/{meeting_id}/audio/{audio_name}"
        audio_path = downloader.fetch_file(audio_url, f"meetings/{audio_name}")
        segments = ami.read_segments(archive_path, meeting_id)
        for span in spans:
            text = ami.join_segments(segments, span.offset, span.offset + span.duration)
            yield Clip(audio_path, text, span)


def read_accented(downloader: Downloader, id_list: IdList) -> Iterator[Clip]:
    """Yield utterances of speechocean762's test split. Digits 2 to 5 of an id are the speaker."""
    text_url = f"{SPEECHOCEAN_URL}/{SPEECHOCEAN_TEXT_COMMIT}/test/text"
    text_path = downloader.fetch_file(text_url, "accented/text")
    texts = asrlm.read_transcripts(text_path)
    for utterance_id in id_list:
        if utterance_id not in texts:
            raise asrlm.InputError(f"{text_path}: no line has the id {utterance_id}")
        audio_url = f"{SPEECHOCEAN_URL}/HEAD/WAVE/SPEAKER{utterance_id[1:5]}/{utterance_id}.WAV"
        audio_path = downloader.fetch_file(audio_url, f"accented/{utterance_id}.wav")
        yield Clip(audio_path, texts[utterance_id].lower())


def read_librispeech(downloader: Downloader, id_list: IdList, split: str) -> Iterator[Clip]:
    """Yield utterances of a LibriSpeech split. An id is an utterance or a speaker."""
    corpus_directory = downloader.directory / "LibriSpeech"
    split_directory = corpus_directory / split
    if not split_directory.exists():
        download_set(split, corpus_directory, downloader.resolve_url(OPENSLR_URL))
    utterances = asrlm.find_utterances(split_directory)
    for listed_id in id_list:
        matches = [
            utterance for utterance in utterances if listed_id in (utterance.id, utterance.speaker)
        ]
        if not matches:
            raise asrlm.InputError(f"{split_directory}: no utterance or speaker is {listed_id}")
        for utterance in matches:
            yield Clip(Path(utterance.path), utterance.text or "")


def read_speeches(elitr_directory: Path, id_list: IdList) -> Iterator[Clip]:
    """Yield whole ESIC speeches from a clone of elitr-testset. An id is DATE_TOPIC_SPEECH."""
    for speech_id in id_list:
        date, speech_number = speech_id.split("_", 1)
        stem = f"documents/ESIC/dev*/{date}/{speech_number}_EN_*/en"
        yield _read_elitr_clip(
            elitr_directory, f"{stem}.OS.man-diar.mp4_16K.wav", f"{stem}.OSt.man.punct-verbatim.txt"
        )


def read_pitches(elitr_directory: Path, id_list: IdList) -> Iterator[Clip]:
    """Yield whole Antrecorp talks from a clone of elitr-testset."""
    for talk_id in id_list:
        stem = f"documents/iwslt2020-nonnative-slt/testset/antrecorp/{talk_id}.en"
        yield _read_elitr_clip(elitr_directory, f"{stem}.OS.mp3", f"{stem}.OSt")


def read_common_voice(directory: Path, id_list: IdList) -> Iterator[Clip]:
    """Yield clips from the `en` directory of a Common Voice release. An id is a clip's number."""
    audio_paths = [_find_file(directory, f"clips/common_voice_en_{clip}.mp3") for clip in id_list]
    audio_names = {path.name for path in audio_paths}
    texts = {}
    for table_name in COMMON_VOICE_TABLES:
        # The fields are not quoted, so a CSV reader would misread a sentence with quotation marks.
        rows = (line.split("\t") for _, line in read_lines(directory / table_name))
        column_names = next(rows, [])
        for row in rows:
            fields = dict(zip(column_names, row, strict=False))
            if fields.get("path") in audio_names and "sentence" in fields:
                texts[fields["path"]] = fields["sentence"]
    for path in audio_paths:
        if path.name not in texts:
            table_names = ", ".join(COMMON_VOICE_TABLES)
            raise asrlm.InputError(f"{directory}: {path.name} has no sentence in {table_names}")
        yield Clip(path, texts[path.name])


def _read_elitr_clip(directory: Path, audio_pattern: str, text_pattern: str) -> Clip:
    with add_error_context(f"expected commit {ELITR_COMMIT} of elitr-testset"):
        audio_path = _find_file(directory, audio_pattern)
        text_path = _find_file(directory, text_pattern)
    return Clip(audio_path, " ".join(line for _, line in read_lines(text_path)))


def _find_file(directory: Path, pattern: str) -> Path:
    """Return the first file that matches a glob pattern, or raise InputError."""
    path = min(directory.glob(pattern), default=None)
    if path is None:
        raise asrlm.InputError(f"{directory}: no file matches {pattern}")
    return path
