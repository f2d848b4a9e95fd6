"""The order of the test files, and fixtures: small LMs, a command runner and a fake network."""

import gc
import logging
import os
from typing import NamedTuple

import pytest
from hypothesis import settings

import asrlm
from asrlm.cli.main import main
from tests.beeps import install_beep_network
from tests.helpers import SENTENCES, make_corpus, make_ngram

# The tests' networks are tiny, and OpenMP's spin-waiting makes them slow on a loaded machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# At the default threshold, garbage collection takes a quarter of the time of importing the tests.
gc.set_threshold(100_000)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")

FIRST_TEST_FILES = [
    # One process compiles both search kernels, which takes a minute.
    "tests/decoding/search/test_transducer.py",
    # Meanwhile, the other runs slow files that need neither, so that each is compiled once.
    "tests/training/test_distributed.py",
    "tests/audio/test_ffmpeg.py",
    "tests/test_packaging.py",
    "tests/test_types.py",
    "tests/acoustic/conformer/test_network.py",
    # The remaining slow files start early, so that the processes finish together.
    "tests/pipeline/test_real_emissions.py",
    "tests/pipeline/test_recognizer.py",
    "tests/test_manual.py",
    "tests/test_docs.py",
]


@pytest.hookimpl(trylast=True)  # After pytest has grouped the tests by fixture parameter.
def pytest_collection_modifyitems(items):
    """Move the tests of FIRST_TEST_FILES to the front, in that order."""
    ranks = {file_name: rank for rank, file_name in enumerate(FIRST_TEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.nodeid.split("::")[0], len(ranks)))


class CommandResult(NamedTuple):
    """The exit status, standard output and standard error of a command."""

    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def ngram():
    """A 3-gram LM of SENTENCES."""
    return make_ngram(SENTENCES)


@pytest.fixture(scope="session")
def lstm():
    """An LSTM LM of SENTENCES. "log", "rare" and "bird" are outside its shortlist."""
    options = asrlm.NetworkOptions(shortlist=8, embedding=16, hidden=24, epochs=12, dropout=0)
    return asrlm.train_network(make_corpus(SENTENCES * 30), options)


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    """A function that runs `asrlm` in this process, with tmp_path as the working directory."""
    monkeypatch.chdir(tmp_path)
    # Standard error must not depend on whether the kernels are already compiled.
    monkeypatch.setattr("asrlm.runtime.jit._CompilationListener.has_logged_notice", True)

    def run_command(*arguments):
        capfd.readouterr()  # Discard earlier output.
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        captured = capfd.readouterr()
        return CommandResult(exit_info.value.code, captured.out, captured.err)

    yield run_command
    # Undo the logging configuration of `main`.
    logger = logging.getLogger("asrlm")
    logger.handlers = []
    logger.propagate = True


@pytest.fixture
def beep_network(run, monkeypatch):
    """Load every acoustic model as a BeepNetwork, and create the model directory "model"."""
    install_beep_network(monkeypatch)


@pytest.fixture
def three_threads():
    import torch  # Imported here so that OMP_NUM_THREADS is set first.

    original_count = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(original_count)
