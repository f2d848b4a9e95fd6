"""Mel filter banks: HTK's, and Slaney's from librosa.

Slaney's is cached on disk, because importing librosa takes seconds. Each configuration has one file
in the Hugging Face assets cache. It holds the matrix as little-endian float64 in row-major order.
"""

import pickle
import tempfile
import threading
import warnings
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asrlm.runtime.cache import get_cache_directory, read_cache_file, write_cache_file
from asrlm.utils.arrays import Array

_DTYPE = np.dtype("<f8")
_HTK_BREAK_HERTZ = 700

# Features are extracted on several threads, and only the first should compute and write a file.
_cache_lock = threading.Lock()


def load_mel_filters(rate: int, fft_size: int, band_count: int) -> Array:
    """Return the float64 filter bank [band_count, fft_size // 2 + 1] for a sample rate in Hz.

    The filters are triangles of equal area, spaced evenly on Slaney's mel scale up to rate / 2.
    A missing or damaged cache file is written again, and an unwritable cache is bypassed.
    """
    file_name = f"mel-filters-{rate:g}-{fft_size:g}-{band_count:g}.bin"
    path = get_cache_directory() / file_name
    with _cache_lock:
        data = read_cache_file(path)
        if data is None:
            data = _compute_mel_filters(rate, fft_size, band_count).astype(_DTYPE).tobytes()
            write_cache_file(path, data)
    return np.frombuffer(data, _DTYPE).reshape(band_count, -1)


def compute_htk_mel_filters(rate: int, fft_size: int, band_count: int) -> Array:
    """Return a filter bank like `load_mel_filters`, of triangles of height 1 on HTK's mel scale.

    That scale is proportional to log(1 + hertz / 700), so neither librosa nor a cache is needed.
    """
    nyquist = rate / 2
    shifted_edges = np.geomspace(_HTK_BREAK_HERTZ, _HTK_BREAK_HERTZ + nyquist, band_count + 2)
    band_edges = sliding_window_view(shifted_edges - _HTK_BREAK_HERTZ, 3)  # Start, peak and end.
    bin_frequencies = np.fft.rfftfreq(fft_size, 1 / rate)
    return np.array([np.interp(bin_frequencies, edges, [0, 1, 0]) for edges in band_edges])


def convert_hz_to_mel(hertz: float) -> float:
    """Return a frequency on Slaney's mel scale, as librosa.hz_to_mel does, without that import.

    The scale is linear up to 15 mels at 1 kHz. Above that, each factor of 6.4 adds 27 mels.
    """
    linear_mels = min(hertz, 1000) * 15 / 1000
    logarithmic_mels = 27 * np.log(max(hertz / 1000, 1)) / np.log(6.4)
    return linear_mels + logarithmic_mels


def _compute_mel_filters(rate: int, fft_size: int, band_count: int) -> Array:
    compute_filters = _import_librosa_mel()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Empty filters")  # LogMel supports them.
        return compute_filters(sr=rate, n_fft=fft_size, n_mels=band_count, dtype=np.float64)


def _import_librosa_mel() -> Callable[..., Array]:
    """Return librosa.filters.mel, also if Numba's cache of librosa's functions is unusable."""
    try:
        from librosa.filters import mel
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):  # Unwritable, or damaged.
        from numba import config

        configured_directory = config.CACHE_DIR
        with tempfile.TemporaryDirectory() as temporary_directory:
            config.CACHE_DIR = temporary_directory
            try:
                from librosa.filters import mel
            finally:
                config.CACHE_DIR = configured_directory
    return mel
