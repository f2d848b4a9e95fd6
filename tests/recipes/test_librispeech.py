"""The LibriSpeech recipe, on synthetic emissions and a loopback HTTP server."""

import hashlib
import io
import json
import os
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

import asrlm
from asrlm.data.emissions import write_emissions
from asrlm.data.presets import SMALL_MODEL
from tests.helpers import LETTERS, ROOT, SENTENCES, make_ambiguous_log_probs

LABELS = asrlm.Labels.from_source({"labels": LETTERS, "blank": 0, "model": SMALL_MODEL})
LM_ARGUMENTS = ("--lm", "lm.arpa", "--rescore", "tiny.lstm")
MIN_SAMPLE_COUNT = 1000  # The audio file of SENTENCES[i] has this many samples plus i.


def make_emissions(text):
    """Return emissions in which greedy decoding reads "cat" as "cot", which an LM corrects."""
    return make_ambiguous_log_probs(text.replace("cat", "cot"), text)


@pytest.fixture(autouse=True)
def recipe_import_path(monkeypatch):
    """The recipe's modules import each other from their directory, as a script's do."""
    monkeypatch.syspath_prepend(ROOT / "recipes" / "librispeech")


@pytest.fixture
def run_recipe(tmp_path, monkeypatch, ngram, lstm):
    """A function that runs the recipe in a directory with lm.arpa and tiny.lstm."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shards.UTTERANCES_PER_SHARD", 3)
    ngram.save("lm.arpa")
    lstm.save("tiny.lstm")
    command = import_module("benchmark").main
    return lambda *arguments: CliRunner().invoke(command, arguments, catch_exceptions=False)


@pytest.fixture
def run_on_emissions(run_recipe):
    """A function that runs the recipe on the corpus `data`, which has stored emissions."""
    Path("data/emissions").mkdir(parents=True)
    for set_name in ("dev-other", "test-other-a"):
        texts = {f"{index}-{set_name}": text for index, text in enumerate(SENTENCES)}
        emissions = ((utterance_id, make_emissions(text)) for utterance_id, text in texts.items())
        write_emissions(f"data/emissions/m.{set_name}.npz", LABELS, emissions)
        lines = "".join(f"{utterance_id} {text}\n" for utterance_id, text in texts.items())
        Path(f"data/emissions/{set_name}.ref.txt").write_text(lines)
    return partial(run_recipe, "data", *LM_ARGUMENTS)


def read_results():
    entries = map(json.loads, Path("benchmark/results.jsonl").read_text().splitlines())
    return {entry["stage"]: entry for entry in entries}


def list_computed_stages(run, *arguments):
    """Run the recipe, and return the stages for which it adds cache entries."""
    old_paths = set(Path().glob("benchmark/cache/*"))
    assert run(*arguments).exit_code == 0
    new_paths = set(Path().glob("benchmark/cache/*")) - old_paths
    return {path.name.rsplit("-", 1)[0] for path in new_paths}


def test_benchmark_reports_every_stage(run_on_emissions, lstm):
    lstm.save("other.lstm")
    stdout = run_on_emissions("--rescore", "other.lstm", "--nbest", "5").stdout
    rescored = [f"{lm}.lstm {kind}" for lm in ("tiny", "other") for kind in ("5-best", "lattice")]
    error_free_stages = ["n-gram", *rescored, "tiny.lstm + other.lstm lattice", "oracle"]
    expected = [("greedy", 4), *((stage, 0) for stage in error_free_stages)]
    actual = [(stage, entry["substitutions"]) for stage, entry in read_results().items()]
    assert actual == expected
    assert stdout == Path("benchmark/results.txt").read_text()
    assert "Not a fair test" not in stdout
    for report in (stdout, Path("benchmark/test-other-a.html").read_text("utf-8")):
        assert all(text in report for text in ("8.6", "6.46", "whole of test-other", "CPU s"))
    assert "cot" in Path("benchmark/test-other-a.greedy.txt").read_text()
    assert asrlm.Weights.load("benchmark/weights-tiny.lstm.json").lm == os.path.abspath("lm.arpa")


def test_cache_reuses_only_results_with_same_inputs(run_on_emissions):
    neural_lm_stages = {"lattices", "weights", "rescored"}
    ngram_stages = neural_lm_stages | {"search", "first-pass"}
    assert list_computed_stages(run_on_emissions) > ngram_stages
    expected = read_results()
    assert list_computed_stages(run_on_emissions) == set()
    assert read_results() == expected

    next(Path("benchmark/cache").glob("rescored-*")).unlink()
    assert list_computed_stages(run_on_emissions) == {"rescored"}
    assert list_computed_stages(run_on_emissions, "--nbest", "2") == {"rescored"}
    os.utime("tiny.lstm", ns=(0, 0))
    assert list_computed_stages(run_on_emissions) == neural_lm_stages
    os.utime("lm.arpa", ns=(0, 0))
    assert list_computed_stages(run_on_emissions) > ngram_stages

    # The test set's references have no influence on the weights.
    reference_path = Path("data/emissions/test-other-a.ref.txt")
    reference_path.write_text(reference_path.read_text().replace("bird", "word"))
    assert list_computed_stages(run_on_emissions) == {"oracle"}


@pytest.mark.parametrize("constant", ["PACKAGE_DIRECTORY", "RECIPE_DIRECTORY"])
def test_cache_is_invalidated_by_changed_code(run_on_emissions, monkeypatch, tmp_path, constant):
    assert list(getattr(import_module("stages"), constant).glob("*.py"))
    list_computed_stages(run_on_emissions)
    (tmp_path / "changed.py").write_text("version = 2\n")
    monkeypatch.setattr(f"stages.{constant}", tmp_path)
    assert list_computed_stages(run_on_emissions) > {"search", "weights", "first-pass", "rescored"}


class InterruptedAcousticModel:
    """Identifies a sentence by its audio's length, and is interrupted at its fifth recording."""

    labels = LABELS
    recording_count = 0

    def emit_all(self, recordings):
        for recording in recordings:
            self.recording_count += 1
            if self.recording_count == 5:
                raise KeyboardInterrupt
            sample_count = sum(len(block) for block, _ in recording.blocks)
            yield [make_emissions(SENTENCES[sample_count - MIN_SAMPLE_COUNT])]


def test_benchmark_on_audio_resumes_and_recomputes_changed_shards(run_recipe, monkeypatch):
    model = InterruptedAcousticModel()
    monkeypatch.setattr("shards.ShardBuilder._model", model)
    monkeypatch.setattr("shards.ShardBuilder._model_key", "")
    for set_name in ("dev", "test"):
        for index, text in enumerate(SENTENCES):
            audio_path = f"{set_name}{index}.wav"
            soundfile.write(audio_path, np.zeros(MIN_SAMPLE_COUNT + index), 16000)
            with open(f"{set_name}.jsonl", "a") as file:
                print(json.dumps({"audio_filepath": audio_path, "text": text}), file=file)
    run_on_audio = partial(run_recipe, "--dev", "dev.jsonl", "--test", "test.jsonl", *LM_ARGUMENTS)

    assert run_on_audio().exit_code == 1
    assert list(Path("benchmark/cache").glob(".*")) == []
    assert "the acoustic model took" in run_on_audio().stdout
    assert model.recording_count == 12
    assert read_results()["n-gram"]["wer"] == 0

    soundfile.write("test4.wav", np.zeros(MIN_SAMPLE_COUNT), 16000)
    assert run_on_audio().exit_code == 0
    assert model.recording_count == 14
    assert read_results()["n-gram"]["wer"] > 0

    overlapping = run_recipe("--dev", "dev.jsonl", "--test", "dev.jsonl", *LM_ARGUMENTS)
    assert "Not a fair test: 5" in overlapping.stdout
    os.remove("test0.wav")
    assert "test0.wav does not exist" in run_on_audio().stderr


@pytest.mark.usefixtures("run_on_emissions")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "there is no dev set; pass one with --dev"),
        (("missing",), "no such directory"),
        (("data", "--model", "parakeet"), "no dev set for nvidia"),
        (("data", "--test", "test-clean"), "test-clean: neither a file"),
        (("data", "--lm", "missing.arpa"), "missing.arpa"),
        (("data", "--rescore", "missing.lstm"), "missing.lstm"),
    ],
)
def test_benchmark_rejects_bad_arguments_before_any_work(run_recipe, arguments, message):
    result = run_recipe(*arguments)
    assert result.exit_code == 1
    assert result.stderr.count("\n") == 1
    assert message in result.stderr
    assert not Path("benchmark").exists()


@pytest.fixture
def serve_archive(tmp_path, monkeypatch):
    """A function that serves a set's archive on loopback, and returns the server's base URL.

    The archive is written to `served` in tmp_path, and its checksum becomes the expected one.
    """
    served_directory = tmp_path / "served"
    served_directory.mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    handler = partial(SimpleHTTPRequestHandler, directory=served_directory)
    server = HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=partial(server.serve_forever, poll_interval=0.01), daemon=True).start()

    def add_archive(set_name, contents_by_member, member_type=tarfile.REGTYPE):
        path = served_directory / f"{set_name}.tar.gz"
        with tarfile.open(path, "w:gz") as archive:
            for member_name, contents in contents_by_member.items():
                member = tarfile.TarInfo(member_name)
                member.size = len(contents)
                member.type = member_type
                archive.addfile(member, io.BytesIO(contents))
        checksum = hashlib.sha256(path.read_bytes()).hexdigest()
        monkeypatch.setitem(import_module("download").SHA256_BY_SET, set_name, checksum)
        return f"http://127.0.0.1:{server.server_port}"

    yield add_archive
    server.shutdown()
    server.server_close()


def test_find_sets_downloads_only_missing_sets(serve_archive, tmp_path):
    for set_name in ("dev-clean", "dev-other"):
        chapter = f"LibriSpeech/{set_name}/1/2"
        members = {
            f"{chapter}/1-2.trans.txt": b"1-2-0 HELLO\n",
            f"{chapter}/1-2-0.flac": b"audio",
            "LibriSpeech/LICENSE.TXT": b"CC BY",
        }
        url = serve_archive(set_name, members)
    finder = import_module("data_sets").DataSetFinder(str(tmp_path / "corpus"), SMALL_MODEL, url)
    dev_sets = finder.find_sets("dev", ())
    assert [dev_set.references for dev_set in dev_sets] == [{"1-2-0": "HELLO"}] * 2
    assert [dev_set.speakers for dev_set in dev_sets] == [{"1-2-0": "1"}] * 2
    assert sorted(os.listdir(tmp_path / "corpus")) == ["LICENSE.TXT", "dev-clean", "dev-other"]

    (tmp_path / "served/dev-other.tar.gz").unlink()
    assert finder.find_sets("dev", ()) == dev_sets
    with pytest.raises(asrlm.InputError, match=r"cannot download it .*404"):
        finder.find_sets("test", ())


def test_download_set_accepts_file_url(serve_archive, tmp_path):
    serve_archive("dev-other", {"LibriSpeech/dev-other/a": b"audio"})
    url = (tmp_path / "served").as_uri()
    import_module("download").download_set("dev-other", tmp_path / "corpus", url)
    assert (tmp_path / "corpus/dev-other/a").read_bytes() == b"audio"


@pytest.mark.parametrize(
    ("member_name", "member_type", "message"),
    [
        ("LibriSpeech/dev-other/a", tarfile.REGTYPE, "the checksum is wrong"),
        ("LibriSpeech/dev-other/a", tarfile.REGTYPE, "exceeds 50 bytes"),
        ("LibriSpeech/../../a", tarfile.REGTYPE, "does not belong"),
        ("elsewhere/a", tarfile.REGTYPE, "does not belong"),
        ("LibriSpeech/dev-other/a", tarfile.SYMTYPE, "does not belong"),
    ],
)
def test_download_set_rejects_bad_archive_and_leaves_no_files(
    serve_archive, tmp_path, monkeypatch, member_name, member_type, message
):
    url = serve_archive("dev-other", {member_name: b""}, member_type)
    if "checksum" in message:
        os.truncate(tmp_path / "served/dev-other.tar.gz", 50)
    if "exceeds" in message:
        monkeypatch.setattr("download._MAX_ARCHIVE_BYTES", 50)
    with pytest.raises(asrlm.InputError, match=message) as error:
        import_module("download").download_set("dev-other", tmp_path / "corpus", url)
    assert "\n" not in str(error.value)
    assert os.listdir(tmp_path / "corpus") == []
