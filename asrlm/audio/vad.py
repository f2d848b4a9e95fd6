"""Streaming voice activity detection (VAD): gain control, the Silero network and hysteresis.

Silero alone misses most speech that is 50 dB below the usual level, so each frame is first scaled
by the level of the preceding audio. The decisions then do not depend on the recording's gain.
The detector is causal, so it serves both files and live audio. A caller that can look ahead removes
its commonest false alarm with `is_sustained_sound`.
"""

import numpy as np
import soxr
import torch
from numpy.lib.stride_tricks import sliding_window_view

from asrlm.audio import silero
from asrlm.runtime.inference_pool import map_on_inference_threads
from asrlm.utils.arrays import Array

FRAME_SECONDS = silero.FRAME_SAMPLES / silero.RATE

# Speech starts above the first probability, and continues until it falls below the second. Both
# are lower than Silero's defaults: a miss loses words, but a false alarm mostly costs time.
_ONSET_PROB, _OFFSET_PROB = 0.25, 0.15
_ONSET_FRAMES = 2  # Consecutive frames above _ONSET_PROB. The start of a tone often gives one.

_TARGET_LEVEL = 0.1  # The loudest recent frame is scaled to this root mean square.
_RECENT_FRAMES = 32  # About one second, after which a loud voice no longer masks a quiet one.
# The level is at least this fraction (-30 dB) of the highest so far, which limits the amplification
# of the background in a pause.
_MIN_LEVEL_RATIO = 0.03
_MIN_LEVEL = 1e-20

_MAX_FALSE_ALARM_SECONDS = 0.4  # The network adapts to a new sound within this duration.
_SUSTAIN_SECONDS = 0.5  # The level is measured until this long after a detection.
_LEVEL_WINDOW_SECONDS = 0.064
_MIN_SUSTAINED_LEVEL_RATIO = 0.6  # Of the lowest level to the highest: -4.4 dB.


class VoiceActivityDetector:
    """Classifies each FRAME_SECONDS of one stream of mono samples at `rate` Hz as speech or not."""

    def __init__(self, rate: int) -> None:
        self._network = silero.load_silero_network()
        self._resampler = None
        if rate != silero.RATE:
            self._resampler = soxr.ResampleStream(rate, silero.RATE, num_channels=1)
        # The next frame's context, then the samples that do not fill a frame yet.
        self._buffer = np.zeros(silero.CONTEXT_SAMPLES, np.float32)
        self._recent_levels = np.zeros(_RECENT_FRAMES, np.float32)
        self._peak_level = _MIN_LEVEL
        self._lstm_state: silero.LstmState | None = None
        self._onset_frame_count = 0
        self._is_speech = False

    def feed(self, samples: Array) -> Array:
        """Return a boolean for each frame that these float32 samples complete: True for speech.

        The sizes of the blocks affect only the rounding of the probabilities.
        """
        if self._resampler:
            samples = self._resampler.resample_chunk(samples)
        buffer = np.concatenate([self._buffer, samples])
        frame_count = (len(buffer) - silero.CONTEXT_SAMPLES) // silero.FRAME_SAMPLES
        self._buffer = buffer[frame_count * silero.FRAME_SAMPLES :]
        if not frame_count:
            return np.zeros(0, bool)
        windows = sliding_window_view(buffer, silero.CONTEXT_SAMPLES + silero.FRAME_SAMPLES)
        frames = self._normalise_level(windows[:: silero.FRAME_SAMPLES])
        # On one thread, the rounding does not depend on the number of cores.
        (speech_probs,) = map_on_inference_threads(self._run_network, [frames])
        return self._apply_hysteresis(speech_probs)

    def _normalise_level(self, frames: Array) -> Array:
        """Return frames [frames, samples] without their DC offset, at the target level."""
        frames = frames - frames.mean(axis=1, keepdims=True)
        frame_levels = np.sqrt(np.square(frames).mean(axis=1))
        level_history = np.concatenate([self._recent_levels, frame_levels])
        recent_peaks = sliding_window_view(level_history, _RECENT_FRAMES + 1).max(axis=1)
        overall_peaks = np.maximum.accumulate(np.maximum(frame_levels, self._peak_level))
        self._recent_levels, self._peak_level = level_history[-_RECENT_FRAMES:], overall_peaks[-1]
        gains = _TARGET_LEVEL / np.maximum(recent_peaks, _MIN_LEVEL_RATIO * overall_peaks)
        return frames * gains[:, None]

    def _run_network(self, frames: Array) -> list[float]:
        speech_probs, self._lstm_state = self._network(torch.from_numpy(frames), self._lstm_state)
        return speech_probs.tolist()

    def _apply_hysteresis(self, speech_probs: list[float]) -> Array:
        decisions = []
        for speech_prob in speech_probs:
            is_above_onset = speech_prob > _ONSET_PROB
            self._onset_frame_count = self._onset_frame_count + 1 if is_above_onset else 0
            is_continuing = self._is_speech and speech_prob > _OFFSET_PROB
            self._is_speech = is_continuing or self._onset_frame_count >= _ONSET_FRAMES
            decisions.append(self._is_speech)
        return np.array(decisions)


def is_sustained_sound(samples: Array, rate: int, detected_seconds: float) -> bool:
    """Return whether a detection is only the onset of a sustained sound, such as a note or a hum.

    `samples` start with the detection, which lasts `detected_seconds`. The network can take such an
    onset for a short word, but the level falls after a word.
    """
    window_samples = round(_LEVEL_WINDOW_SECONDS * rate)
    window_count = round((detected_seconds + _SUSTAIN_SECONDS) / _LEVEL_WINDOW_SECONDS)
    sample_count = window_count * window_samples
    if detected_seconds > _MAX_FALSE_ALARM_SECONDS or len(samples) < sample_count:
        return False
    levels = samples[:sample_count].reshape(window_count, window_samples).std(axis=1)
    return bool(levels.min() > _MIN_SUSTAINED_LEVEL_RATIO * levels.max())
