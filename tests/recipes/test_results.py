"""The results recipe, on small corpora in the publishers' layouts behind file URLs."""

import hashlib
import json
import shutil
import subprocess
import tarfile
from importlib import import_module
from pathlib import Path
from zipfile import ZipFile

import pytest
from click.testing import CliRunner

import asrlm
from tests.helpers import ROOT, require_shared_data

HARPER_VALLEY = "mirror/raw.githubusercontent.com/cricketclub/gridspace-stanford-harper-valley/HEAD"
SPEECHOCEAN = "mirror/raw.githubusercontent.com/jimbozhang/speechocean762"
AMI = "mirror/groups.inf.ed.ac.uk/ami"
ESIC_SPEECH = "elitr/documents/ESIC/dev2/20100101/001_002_EN_Novák/en"
ANTRECORP_TALK = "elitr/documents/iwslt2020-nonnative-slt/testset/antrecorp/01_talk.en"
LOCAL_ARGUMENTS = ("--elitr", "elitr", "--common-voice", "cv")

AMI_WORDS_BY_SPEAKER = {
    "A": """
        <w starttime="1.0" endtime="1.4">The</w> <w starttime="1.4" endtime="2.0">T_V_</w>
        <w>set</w> <w starttime="2.0" endtime="2.0" punc="true">.</w>
        <w starttime="2.0" endtime="2.5">It&#39;s</w>
        <vocalsound starttime="2.5" endtime="3.4" type="laugh"/>
        <w starttime="3.4" endtime="4.0">on</w> <w starttime="9.0" endtime="9.5">Bye</w>""",
    "B": """
        <w starttime="0.5" endtime="0.5" punc="true">.</w>
        <w starttime="1.2" endtime="1.6">Yes</w> <w starttime="1.6" endtime="1.6" punc="true">,</w>
        <w starttime="1.8" endtime="2.2" trunc="true">goo</w> <disfmarker/>""",
    "C": '<w starttime="3.0" endtime="3.2">Mm</w> <w starttime="6.0" endtime="6.5">unlisted</w>',
    "D": "",
}
ID_LISTS = {
    "calls": "c1_agent 1460+500\nc1_caller 1460+700\nc1_agent 2058+900\n",
    "meetings": "M1 800+3400 8800+900\n",
    "accented": "000240031\n",
    "speeches": "20100101_001_002\n",
    "pitches": "01_talk\n",
    "common-voice": "12\n7\n",
    "librispeech": "1-2-1\n11\n",
}
EXPECTED_UTTERANCES = {  # The audio file's contents, the start, the end and the reference.
    "calls": [
        ("agent", 1.46, 1.96, "hello there"),
        ("agent", 2.058, 2.958, "good b~"),
        ("caller", 1.46, 2.16, "hi"),
    ],
    "meetings": [("mix", 0.8, 4.2, "The TV set. Yes, goo It's Mm on"), ("mix", 8.8, 9.7, "Bye")],
    "accented": [("prompt", 0, None, "it's a prompt")],
    "speeches": [("speech", 0, None, "Dear eh colleagues.")],
    "pitches": [("talk", 0, None, "Hello. Buy this.")],
    "common-voice": [("12", 0, None, '"Unclosed quote.'), ("7", 0, None, "Seven.")],
    "librispeech": [("1-2-1", 0, None, "TWO"), ("11-3-0", 0, None, "THREE")],
}


def write_files(contents_by_path):
    for path, contents in contents_by_path.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(contents, "utf-8")


def compute_sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def write_corpora(monkeypatch):
    """Write `mirror`, `elitr` and `cv`. An audio file holds a word that identifies it."""
    corpora = import_module("corpora")
    call_segments = [
        {"speaker_role": role, "start_ms": start_ms, "human_transcript": text}
        for role, start_ms, text in [
            ("agent", 1460, "[noise] hello <unk> there"),
            ("caller", 1460, "hi"),
            ("agent", 2058, "good b~"),
        ]
    ]
    cv_header = "client_id\tpath\tsentence_id\tsentence\tup_votes\n"
    write_files(
        {
            f"{HARPER_VALLEY}/data/transcript/c1.json": json.dumps(call_segments),
            f"{HARPER_VALLEY}/data/audio/agent/c1.wav": "agent",
            f"{HARPER_VALLEY}/data/audio/caller/c1.wav": "caller",
            f"{SPEECHOCEAN}/{corpora.SPEECHOCEAN_TEXT_COMMIT}/test/text": (
                "000240010\tUNLISTED\n000240031\tIT'S A PROMPT\n"
            ),
            f"{SPEECHOCEAN}/HEAD/WAVE/SPEAKER0024/000240031.WAV": "prompt",
            f"{AMI}/AMICorpusMirror/amicorpus/M1/audio/M1.Mix-Headset.wav": "mix",
            f"{ESIC_SPEECH}.OS.man-diar.mp4_16K.wav": "speech",
            f"{ESIC_SPEECH}.OSt.man.punct-verbatim.txt": "Dear eh colleagues. ",
            f"{ANTRECORP_TALK}.OS.mp3": "talk",
            f"{ANTRECORP_TALK}.OSt": "\ufeffHello.\r\n\r\nBuy this.\r\n",
            "cv/clips/common_voice_en_7.mp3": "7",
            "cv/clips/common_voice_en_12.mp3": "12",
            "cv/validated.tsv": f'{cv_header}a\tcommon_voice_en_12.mp3\ts\t"Unclosed quote.\t2\n',
            "cv/other.tsv": f"{cv_header}b\tcommon_voice_en_7.mp3\ts\tSeven.\t0\n",
            "cv/invalidated.tsv": cv_header,
            "split/1/2/1-2.trans.txt": "1-2-0 ONE\n1-2-1 TWO\n",
            "split/1/2/1-2-0.flac": "1-2-0",
            "split/1/2/1-2-1.flac": "1-2-1",
            "split/11/3/11-3.trans.txt": "11-3-0 THREE\n",
            "split/11/3/11-3-0.flac": "11-3-0",
        }
    )

    annotations_path = Path(AMI, "AMICorpusAnnotations", corpora.AMI_ANNOTATIONS_NAME)
    annotations_path.parent.mkdir()
    with ZipFile(annotations_path, "w") as archive:
        for letter, words in AMI_WORDS_BY_SPEAKER.items():
            xml = f'<nite:root xmlns:nite="http://nite.sourceforge.net/">{words}</nite:root>'
            archive.writestr(f"words/M1.{letter}.words.xml", xml)
    monkeypatch.setattr(corpora, "AMI_ANNOTATIONS_SHA256", compute_sha256(annotations_path))

    openslr_directory = Path("mirror/www.openslr.org/resources/12")
    openslr_directory.mkdir(parents=True)
    for split in ("dev-other", "test-other"):
        archive_path = openslr_directory / f"{split}.tar.gz"
        with tarfile.open(archive_path, "w:gz") as archive:
            archive.add("split", f"LibriSpeech/{split}")
        checksums = import_module("download").SHA256_BY_SET
        monkeypatch.setitem(checksums, split, compute_sha256(archive_path))


@pytest.fixture
def speech_sets(monkeypatch):
    for recipe_name in ("librispeech", "results"):
        monkeypatch.syspath_prepend(ROOT / "recipes" / recipe_name)
    return import_module("speech_sets")


@pytest.fixture
def run_recipe(speech_sets, tmp_path, monkeypatch):
    """A function that runs the recipe in `work`, with the id lists of the small corpora."""
    monkeypatch.chdir(tmp_path)
    write_corpora(monkeypatch)
    monkeypatch.setattr(speech_sets, "ID_LIST_DIRECTORY", Path("lists"))
    for set_name in speech_sets.EXPECTED_WORD_COUNTS:
        corpus_name = set_name.rpartition("-")[0]
        write_files({f"lists/{set_name}.txt": ID_LISTS[corpus_name]})
        word_count = sum(len(text.split()) for *_, text in EXPECTED_UTTERANCES[corpus_name])
        monkeypatch.setitem(speech_sets.EXPECTED_WORD_COUNTS, set_name, word_count)
    command = import_module("tables").main
    fixed_arguments = ["work", "--mirror", (tmp_path / "mirror").as_uri()]
    return lambda *arguments: CliRunner().invoke(
        command, [*fixed_arguments, *arguments], catch_exceptions=False
    )


@pytest.fixture
def accuracy_arguments(monkeypatch):
    """The arguments of each run of accuracy.py, which is replaced by a mock."""
    recorded_arguments = []

    def record_command(command):
        assert Path(command[1]).samefile(ROOT / "recipes" / "speed" / "accuracy.py")
        recorded_arguments.append(command[2:])
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(subprocess, "run", record_command)
    return recorded_arguments


def test_manifests_have_publishers_audio_and_references(run_recipe, speech_sets):
    table_arguments = [f"--table={name}" for name in import_module("tables").SET_NAMES_BY_TABLE]
    result = run_recipe(*table_arguments, *LOCAL_ARGUMENTS, "--prepare-only")
    assert result.exit_code == 0
    assert "published" not in result.stdout
    manifest_paths = list(Path("work/sets").glob("*/*.jsonl"))
    assert len(manifest_paths) == len(speech_sets.EXPECTED_WORD_COUNTS)
    for path in manifest_paths:
        utterances = asrlm.find_utterances(path)
        for actual, expected in zip(utterances, EXPECTED_UTTERANCES[path.parent.name], strict=True):
            audio = Path(actual.path).read_text()
            assert (audio, actual.start, actual.end, actual.text) == pytest.approx(expected)
        assert list(asrlm.read_transcripts(path)) == [utterance.id for utterance in utterances]

    shutil.rmtree("mirror")  # A second run downloads nothing.
    assert run_recipe(*table_arguments, *LOCAL_ARGUMENTS, "--prepare-only").stdout == result.stdout


def test_default_tables_omit_sets_without_local_copy(run_recipe, accuracy_arguments):
    stdout = run_recipe("--model", "small", "--peer").stdout
    assert "pitches-test is omitted" in stdout
    assert "--elitr" in stdout
    options = ["--model=small", "--peer"]
    test_paths = [f"work/sets/{name}/test.jsonl" for name in ("calls", "meetings", "accented")]
    assert accuracy_arguments == [
        [*options, "work/emissions/test", *test_paths],
        [*options, "work/emissions/175-files", "work/sets/librispeech/175.jsonl"],
    ]


def test_prepared_manifests_need_no_download(run_recipe, accuracy_arguments):
    Path("dev.jsonl").touch()
    assert run_recipe("dev.jsonl", "--rescore", "my.lstm").exit_code == 0
    assert accuracy_arguments == [["--rescore=my.lstm", "work/emissions/manifests", "dev.jsonl"]]
    assert not Path("work/downloads").exists()


def test_different_word_count_is_reported(run_recipe):
    write_files({f"{ANTRECORP_TALK}.OSt": "Hello."})
    stdout = run_recipe(*LOCAL_ARGUMENTS, "--prepare-only").stdout
    assert "pitches-test has 1 reference words, but the published set has 3" in stdout


@pytest.mark.parametrize(
    ("path", "contents", "message"),
    [
        (f"{HARPER_VALLEY}/data/audio/caller/c1.wav", None, "caller/c1.wav: cannot download it"),
        (f"{HARPER_VALLEY}/data/transcript/c1.json", "[]", "no segment of the agent starts at 1.4"),
        (f"{AMI}/AMICorpusAnnotations/ami_public_manual_1.6.2.zip", "", "the checksum is wrong"),
        (f"{ESIC_SPEECH}.OSt.man.punct-verbatim.txt", None, "expected commit 6f202df"),
        ("cv/clips/common_voice_en_7.mp3", None, "no file matches clips/common_voice_en_7.mp3"),
        ("cv/other.tsv", "", "common_voice_en_7.mp3 has no sentence"),
    ],
)
def test_incomplete_corpus_stops_run_before_scoring(
    run_recipe, accuracy_arguments, path, contents, message
):
    Path(path).unlink()
    if contents is not None:
        write_files({path: contents})
    result = run_recipe("--table=175-files", "--table=dev", *LOCAL_ARGUMENTS)
    assert result.exit_code == 1
    assert message in result.stderr.splitlines()[-1]
    assert accuracy_arguments == []


def test_every_set_has_id_list(speech_sets):
    set_names = {path.stem for path in speech_sets.ID_LIST_DIRECTORY.iterdir()}
    assert set_names == {*speech_sets.LOCAL_READERS, *speech_sets.DOWNLOADING_READERS}
    assert set_names == set(speech_sets.EXPECTED_WORD_COUNTS)


@pytest.mark.parametrize("corpus_name", ["calls", "meetings", "accented", "speeches"])
def test_id_list_matches_measured_set(speech_sets, corpus_name):
    lines = require_shared_data(f"audio/{corpus_name}/dev.jsonl").read_text("utf-8").splitlines()
    entries = [json.loads(line) for line in lines]
    sources = []
    for listed_id, spans in speech_sets.read_id_list(f"{corpus_name}-dev").items():
        sources += [f"{listed_id}@{span.offset}" for span in spans] or [listed_id]
    assert sources == [entry["source"] for entry in entries]
    word_count = sum(len(entry["text"].split()) for entry in entries)
    assert word_count == speech_sets.EXPECTED_WORD_COUNTS[f"{corpus_name}-dev"]
