"""The commands in README.md and docs/, run verbatim on small input files, and the pages' links."""

import json
import lzma
import re
import shlex
import shutil
from dataclasses import replace
from glob import glob
from pathlib import Path

import numpy as np
import pytest
import soundfile

import asrlm
from asrlm.data.emissions import write_emissions
from asrlm.data.presets import SMALL_MODEL
from tests import beeps, tones
from tests.causal_models import make_causal_model
from tests.helpers import (
    LETTERS,
    ROOT,
    SAMPLE_TEXT,
    SENTENCES,
    make_ambiguous_log_probs,
    make_corpus,
    make_random_sentences,
)

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHELL_BLOCK = re.compile(r"```(?:sh|console)\n(.*?)```", re.DOTALL)
# Captures the arguments. Commands with --ray are excluded, because they need a cluster.
COMMAND = re.compile(r"^(?:\$ )?(?:bin/)?asrlm (?!.*--ray)(.*)", re.MULTILINE)
TRAINING_COMMAND = re.compile("am train|lm train.*lstm|lm search")
RELATIVE_LINK = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")  # Captures the file and the anchor.

LABELS = replace(beeps.BeepNetwork.labels, model=SMALL_MODEL)
TRANSCRIPTS = {"clip-7": SENTENCES[0], "clip-8": SENTENCES[1]}
# The words that the `asrlm embed` examples look up.
QUERY_WORDS = "horse monday sister wine crimson paris man woman king queen he she nurse soldier"


def extract_commands(page):
    """Return the arguments of each `asrlm` command on the page, as one string."""
    script = "".join(SHELL_BLOCK.findall(page.read_text()))
    return COMMAND.findall(script.replace("\\\n", ""))


def expand_arguments(command):
    """Split command and expand its wildcards, as a shell does."""
    arguments = []
    for word in shlex.split(command, comments=True):
        arguments += glob(word) if "*" in word else [word]
    return arguments


def extract_anchors(page):
    """Return the anchors that GitHub generates for the page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def write_text_files(names, text):
    """Write text to each of the space-separated file names, compressed for the suffix .xz."""
    for path in map(Path, names.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(lzma.compress(text.encode()) if path.suffix == ".xz" else text.encode())


def write_audio_files():
    for name in ("talk.wav", "call.wav", "samples/synthetic.wav"):
        beeps.save_beeps(name, SAMPLE_TEXT)
    for name in ("talk.mp3", "lecture.mp4"):  # The format is detected from the content.
        soundfile.write(name, beeps.synthesise_beeps(SAMPLE_TEXT), beeps.RATE, format="FLAC")
    for utterance_id, text in TRANSCRIPTS.items():
        beeps.save_beeps(f"clips/{utterance_id}.wav", text)
    write_text_files("manifest.jsonl", json.dumps({"audio_filepath": "talk.wav"}))
    tones.write_manifest(Path(), 1)


def write_transcript_files():
    lines = "".join(f"{utterance_id} {text}\n" for utterance_id, text in TRANSCRIPTS.items())
    write_text_files("references.txt data/test/text dev.txt test.ref.txt a.txt b.txt", lines)
    write_text_files("exp/asr/decode/test/1best_recog/text", lines)
    write_text_files("exp/asr/decode/test/1best_recog/score", "clip-7 -1\nclip-8 -2\n")
    write_text_files("first.ctm second.ctm third.ctm", "talk 1 0.10 0.30 the 0.9\n")
    nbest_entry = {"id": "a", "hyps": [{"text": "a cat"}, {"text": "a cot"}]}
    write_text_files("nbest.jsonl", json.dumps(nbest_entry))
    hypotheses = [{"text": "A cot.", "score": -0.1}, {"text": "A cat.", "score": -0.2}]
    whisper_entries = [{"id": key, "ref": "a cat", "hyps": hypotheses} for key in TRANSCRIPTS]
    write_text_files("whisper.jsonl", "\n".join(map(json.dumps, whisper_entries)))


def write_emissions_and_lattices(ngram):
    emissions = {
        utterance_id: make_ambiguous_log_probs(text.replace("cat", "cot"), text)
        for utterance_id, text in TRANSCRIPTS.items()
    }
    for name in ("x.npz", "dev.npz", "test.npz", "clips.npz"):
        write_emissions(name, LABELS, emissions.items())
    np.savez("theirs.npz", **emissions)
    write_text_files("vocab.json", json.dumps(LETTERS))
    decoder = asrlm.Decoder(LABELS, ngram)
    lattices = [
        replace(decoder.lattice(log_probs), id=utterance_id)
        for utterance_id, log_probs in emissions.items()
    ]
    asrlm.write_lattices(lattices, "lattices/")
    asrlm.write_lattices(lattices, "lat.txt", format="kaldi", words="words.txt")
    Path("exp/chain/tdnn/decode_dev").mkdir(parents=True)
    shutil.copy("lat.txt", "exp/chain/tdnn/decode_dev/lat.1")
    shutil.copy("words.txt", "exp/chain/tdnn/decode_dev")
    asrlm.write_lattices(lattices[:1], "meeting.lat.gz", format="slf")


def write_lm_files(ngram, lstm):
    write_text_files(
        "text.txt text.txt.xz my-text.txt notes.txt test.txt sentences.txt transcripts.txt "
        "ptb.train.txt ptb.valid.txt",
        "\n".join(SENTENCES * 3),
    )
    for name in ("medical", "small", "large", "big", "mine", "news", "mail", "talks"):
        ngram.save(f"{name}.arpa")
    ngram.save("mine.ngram")
    lstm.save("medical.lstm")
    for name in ("gpt2", "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-1.7B"):
        make_causal_model(name)


def write_embedding_files():
    rng = np.random.default_rng(0)
    words = [*QUERY_WORDS.split(), *filter(str.isalpha, LETTERS)]
    sentences = make_random_sentences(rng, words, 150) + SENTENCES * 3
    write_text_files("books/one.txt.xz", "\n".join(sentences))
    write_text_files("names.txt trades.txt agenda.txt bank/hotwords.txt", "nurse\nsoldier\n")
    write_text_files("en-es.txt", "".join(f"{word} {word}\n" for word in words))
    for name in ("english.vec", "spanish.vec"):
        asrlm.Vectors(words, rng.normal(size=(len(words), 4))).save(name)


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory, ngram, lstm):
    """A directory with every input file that the commands name."""
    directory = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        write_audio_files()
        write_transcript_files()
        write_emissions_and_lattices(ngram)
        write_lm_files(ngram, lstm)
        write_embedding_files()
    return directory


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_commands(page)], ids=lambda page: page.name
)
def test_documented_commands_succeed(run, input_directory, monkeypatch, page):
    commands = extract_commands(page)
    if any(re.search("embed |plot", command) for command in commands):
        for library in ("matplotlib", "gensim", "optuna"):
            pytest.importorskip(library, reason="needs the plot, embed and search extras")
    shutil.copytree(input_directory, ".", dirs_exist_ok=True)
    if page.name == "acoustic-models.md":  # It trains a real model, on tones.
        shutil.copy("train0.wav", "talk.wav")
        asrlm.train_ngram(make_corpus(tones.WORDS)).save("mine.ngram")
    else:
        beeps.install_beep_network(monkeypatch)
        monkeypatch.setattr(beeps.BeepNetwork, "labels", LABELS)
    for command in commands:
        arguments = expand_arguments(command)
        if TRAINING_COMMAND.match(command):
            arguments.append("--epochs=1")
        if command.startswith("lm search"):
            arguments.append("--minutes=0.01")
        result = run(*arguments)
        assert result.status == 0, f"{command}\n{result.err}"


def test_relative_links_resolve_to_files_and_headings():
    for page in [*PAGES, ROOT / "models/README.md", *ROOT.glob("recipes/*/README.md")]:
        for file_name, anchor in RELATIVE_LINK.findall(page.read_text()):
            target = page.parent / file_name if file_name else page
            assert target.exists(), f"{page.name}: {file_name}"
            if anchor:
                assert anchor in extract_anchors(target), f"{page.name}: {file_name}#{anchor}"
