"""Synthetic audio with one short beep for each letter, and a fake network that recognises it."""

import os
import signal
from pathlib import Path

import numpy as np
import soundfile

import asrlm
from tests.helpers import LETTERS, make_log_probs

RATE, STRIDE = 16000, 320
# The command that transcribes beeps without an LM, after `install_beep_network`.
TRANSCRIBE_BEEPS = ("transcribe", "--model", "model", "--lm", "none")

_CALL_LOG = Path("calls.log")  # Each line is a process id, then "loaded" or a chunk's duration.
_KILL_FILE = Path("die")  # Holds the length of the call log at which the process is killed, once.

_VAD_FRAME_SECONDS = 0.032
_BASE_HZ, _LABEL_STEP_HZ = 300, 100  # The frequency of label 0, and the step between labels.
_FFT_BIN_HZ = RATE // STRIDE
_BEEP_AMPLITUDE = 0.3
_BLANK_FRAMES = 4  # After each letter.
_EDGE_FRAMES = 8  # The network outputs only blanks this close to the ends of a chunk.


def synthesise_beeps(text, filler=0.0):
    """Return the float32 samples of text, in which a full stop is one second of silence.

    filler is the amplitude of the blanks between letters. A non-zero value leaves no pauses.
    """

    def synthesise_label(label, frame_count):
        frequency = _BASE_HZ + _LABEL_STEP_HZ * label
        wave = np.sin(2 * np.pi * frequency * np.arange(frame_count * STRIDE) / RATE)
        return wave * (_BEEP_AMPLITUDE if label else filler)

    segments = []
    for character in text.replace(" ", "|"):
        if character == ".":
            segments.append(np.zeros(RATE))
        else:
            segments.append(synthesise_label(LETTERS.index(character), 1))
            segments.append(synthesise_label(0, _BLANK_FRAMES))
    margin = np.zeros(RATE // 2)
    return np.concatenate([margin, *segments, margin]).astype(np.float32)


def save_beeps(path, text):
    """Write the audio of text to path, creating its directory."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, synthesise_beeps(text), RATE)


class BeepNetwork:
    """An AcousticNetwork for beeps, which logs its calls in the working directory.

    Like a real network, it misses the labels at the ends of a chunk, and its delay varies by chunk.
    """

    rate = RATE
    stride = STRIDE
    precision = "float32"
    batch_seconds = 10.0
    labels = asrlm.Labels(tuple(LETTERS), 0, STRIDE / RATE, "beeps")

    def __init__(self, name):
        _log_call("loaded")

    def __call__(self, waveforms):
        return [self._compute_log_probs(waveform) for waveform in waveforms]

    def _compute_log_probs(self, waveform):
        _log_call(len(waveform) / RATE)
        frames = waveform[: len(waveform) // STRIDE * STRIDE].reshape(-1, STRIDE)
        label_bins = (_BASE_HZ + _LABEL_STEP_HZ * np.arange(len(LETTERS))) // _FFT_BIN_HZ
        magnitudes = np.abs(np.fft.rfft(frames))[:, label_bins]
        is_audible = magnitudes.max(axis=1) > magnitudes.max() / 4
        alignment = np.where(is_audible, magnitudes.argmax(axis=1), 0)
        alignment[:_EDGE_FRAMES] = alignment[-_EDGE_FRAMES:] = 0
        delay_frames = len(frames) % 3
        return make_log_probs([LETTERS[label] for label in np.roll(alignment, delay_frames)])


class BeepDetector:
    """A VoiceActivityDetector for beeps, in which any frame that is not silent is speech."""

    def __init__(self, rate):
        self._frame_samples = round(_VAD_FRAME_SECONDS * rate)
        self._buffer = np.zeros(0)

    def feed(self, samples):
        buffer = np.concatenate([self._buffer, samples])
        end = len(buffer) // self._frame_samples * self._frame_samples
        self._buffer = buffer[end:]
        peaks = np.abs(buffer[:end]).reshape(-1, self._frame_samples).max(axis=1)
        return peaks > _BEEP_AMPLITUDE / 100


def _log_call(entry):
    with _CALL_LOG.open("a") as file:
        print(os.getpid(), entry, file=file)
    if is_kill_pending() and len(read_call_log()) == int(_KILL_FILE.read_text()):
        _KILL_FILE.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def read_call_log():
    """Return the [process id, entry] of each call, as strings."""
    return [line.split() for line in _CALL_LOG.read_text().splitlines()]


def schedule_kill(call_count):
    """Send SIGKILL, once, to the process whose call brings the call log to call_count entries."""
    _KILL_FILE.write_text(str(call_count))


def is_kill_pending():
    """Return whether a scheduled kill has yet to happen."""
    return _KILL_FILE.exists()


def pop_processed_seconds():
    """Return the duration of the audio that the network has received, and clear the log."""
    seconds = sum(float(entry) for _, entry in read_call_log() if entry != "loaded")
    _CALL_LOG.unlink()
    return seconds


def call_with_beep_network(function, *arguments):
    """Install BeepNetwork permanently and call function. This is for subprocesses."""
    import asrlm.acoustic.model
    import asrlm.audio.vad

    asrlm.audio.vad.VoiceActivityDetector = BeepDetector
    asrlm.acoustic.model.load_acoustic_network = BeepNetwork
    return function(*arguments)


def install_beep_network(monkeypatch):
    """Make every model load as a BeepNetwork, and create an empty directory named `model`."""
    Path("model").mkdir()
    monkeypatch.setattr("asrlm.acoustic.model.load_acoustic_network", BeepNetwork)
    monkeypatch.setattr("asrlm.audio.vad.VoiceActivityDetector", BeepDetector)
