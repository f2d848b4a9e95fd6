"""Log-mel filter-bank features: NeMo's, and the stacked ones of Granite Speech, on any device."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from asrlm.audio.mel_filters import compute_htk_mel_filters, load_mel_filters
from asrlm.utils.arrays import Array

STACKED_FRAMES = 2  # The STFT frames in one frame of StackedLogMel.
DELTA_WINDOW_FRAMES = 3  # The STFT frames from which it computes each delta.

_ENERGY_FLOOR = 2.0**-24  # Added to each mel energy before the logarithm.
_STD_FLOOR = 1e-5  # Added to each band's standard deviation before dividing by it.
_MIN_STACKED_ENERGY = 1e-10  # StackedLogMel's lower bound on a mel energy.
_STACKED_LOG_SCALE = 4  # It maps a log10 energy x to x / 4 + 1, as Whisper does.
# A GPU transforms this many frames at a time, because cuFFT plans anew for each shape.
_GPU_BLOCK_FRAMES = 1 << 14


class _MelSpectrogram:
    """The mel energies of windowed frames."""

    def __init__(self, window: Array, hop: int, fft_size: int, filters: Array) -> None:
        """filters is [bands, fft_size // 2 + 1]. The window is centred in fft_size samples."""
        self._hop = hop
        padding = fft_size - len(window)
        window = np.pad(window, (padding // 2, padding - padding // 2))
        self._window = torch.tensor(window, dtype=torch.float32)
        self._filters = torch.tensor(filters.T, dtype=torch.float32)

    def __call__(
        self, signals: Sequence[Array], frame_counts: Sequence[int], device: torch.device
    ) -> list[Tensor]:
        """Return the energies [frame count, bands] of each signal's frames at multiples of hop.

        The signals are transformed as one, in which each starts at a multiple of hop.
        """
        extents = [math.ceil(len(signal) / self._hop) for signal in signals]
        *starts, end = accumulate(extents, initial=0)
        block_frames = end if device.type == "cpu" else _GPU_BLOCK_FRAMES
        frame_count = math.ceil(end / block_frames) * block_frames
        samples = np.zeros((frame_count - 1) * self._hop + len(self._window), np.float32)
        for start, signal in zip(starts, signals, strict=True):
            samples[start * self._hop :][: len(signal)] = signal

        frames = torch.from_numpy(samples).to(device).unfold(0, len(self._window), self._hop)
        window, filters = self._window.to(device), self._filters.to(device)
        spectra = (torch.fft.rfft(block * window) for block in frames.split(block_frames))
        energies = torch.cat([(block.real**2 + block.imag**2) @ filters for block in spectra])
        spans = zip(starts, frame_counts, strict=True)
        return [energies[start : start + count] for start, count in spans]


class FeatureExtractor(ABC):
    """Converts mono samples to float32 features [frames, features]."""

    def __call__(self, samples: Array) -> Array:
        """Return the features of one waveform, computed on the CPU."""
        return self.extract_batch([samples], torch.device("cpu"))[0].numpy()

    @property
    @abstractmethod
    def stride(self) -> int:
        """The number of samples per frame of features."""

    @abstractmethod
    def extract_batch(self, waveforms: Sequence[Array], device: torch.device) -> list[Tensor]:
        """Return the features of each waveform, computed on `device`."""


@dataclass(frozen=True)
class LogMel(FeatureExtractor):
    """NeMo's AudioToMelSpectrogramPreprocessor. The defaults are Parakeet's.

    The field names are keys in the config.json of a compact model.
    """

    rate: int = 16000  # The sample rate, in Hz.
    bands: int = 80  # The number of mel bands.
    window: int = 400  # The length of the Hann window, in samples.
    hop: int = 160  # The frame shift, in samples.
    fft: int = 512  # The FFT size, in samples.
    preemphasis: float = 0.97  # The coefficient of the pre-emphasis filter.

    @property
    def stride(self) -> int:
        """The number of samples per frame of features."""
        return self.hop

    def extract_batch(self, waveforms: Sequence[Array], device: torch.device) -> list[Tensor]:
        """Return the features [len(waveform) // hop, bands] of each waveform.

        Each band is normalised to zero mean and unit variance over the utterance (CMVN).
        """
        signals = [self._emphasise_and_pad(waveform) for waveform in waveforms]
        frame_counts = [len(waveform) // self.hop for waveform in waveforms]
        return list(map(self._normalise_energies, self._spectrogram(signals, frame_counts, device)))

    def _emphasise_and_pad(self, samples: Array) -> Array:
        emphasised = np.r_[samples[:1], samples[1:] - self.preemphasis * samples[:-1]]
        return np.pad(emphasised, self.fft // 2)

    @staticmethod
    def _normalise_energies(energies: Tensor) -> Tensor:
        log_energies = (energies + _ENERGY_FLOOR).log()
        # The mean of a constant band is then exactly 0. Dividing would amplify its rounding error.
        shifted = log_energies - log_energies[:1]
        return (shifted - shifted.mean(dim=0)) / (shifted.std(dim=0) + _STD_FLOOR)

    @cached_property
    def _spectrogram(self) -> _MelSpectrogram:
        filters = load_mel_filters(self.rate, self.fft, self.bands)
        return _MelSpectrogram(np.hanning(self.window), self.hop, self.fft, filters)


@dataclass(frozen=True)
class StackedLogMel(FeatureExtractor):
    """Granite Speech's features: log-mel energies and their deltas, for pairs of frames."""

    rate: int  # The sample rate, in Hz.
    bands: int  # The number of mel bands.
    window: int  # The length of the periodic Hann window, in samples.
    hop: int  # The shift of the STFT frames, in samples.
    fft: int  # The FFT size, in samples.
    dynamic_range: float  # The log10 energies are floored this far below the utterance's maximum.

    @property
    def stride(self) -> int:
        """The number of samples per frame of features."""
        return STACKED_FRAMES * self.hop

    def extract_batch(self, waveforms: Sequence[Array], device: torch.device) -> list[Tensor]:
        """Return the features [ceil((len(waveform) // hop) / 2), 4 * bands] of each waveform.

        A row has the energies and the deltas of one STFT frame, then those of the next.
        """
        frame_counts = [
            math.ceil(len(waveform) // self.hop / STACKED_FRAMES) * STACKED_FRAMES
            for waveform in waveforms
        ]
        signals = list(map(self._pad_samples, waveforms, frame_counts))
        return list(map(self._stack_energies, self._spectrogram(signals, frame_counts, device)))

    def _pad_samples(self, samples: Array, frame_count: int) -> Array:
        # The centre of the last frame must be a sample.
        if len(samples) == (frame_count - 1) * self.hop:
            samples = np.pad(samples, (0, 1))
        return np.pad(samples, self.fft // 2, mode="reflect")

    def _stack_energies(self, energies: Tensor) -> Tensor:
        log_energies = energies.clamp(min=_MIN_STACKED_ENERGY).log10()
        floored = log_energies.clamp(min=log_energies.max() - self.dynamic_range)
        scaled = floored / _STACKED_LOG_SCALE + 1
        extended = torch.cat([scaled[:1], scaled, scaled[-1:]])
        deltas = (extended[2:] - extended[:-2]) / 2
        return torch.hstack([scaled, deltas]).view(len(scaled) // STACKED_FRAMES, -1)

    @cached_property
    def _spectrogram(self) -> _MelSpectrogram:
        periodic_window = np.hanning(self.window + 1)[:-1]
        filters = compute_htk_mel_filters(self.rate, self.fft, self.bands)
        return _MelSpectrogram(periodic_window, self.hop, self.fft, filters)
