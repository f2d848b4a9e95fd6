"""Data augmentation on log-mel features, which simulates other speakers and channels.

It applies tempo perturbation, time warping, vocal tract length perturbation (VTLP), a random
equalisation, and SpecAugment (Park et al. 2019). `strength` scales all of them, and 0 disables
them. The constants are the maximum changes at a strength of 1.
"""

import numpy as np

from asrlm.utils.arrays import Array

_MAX_LOG_TEMPO = 0.15  # The natural logarithm of the factor on the length of a whole clip.
_MAX_LOG_TIME_WARP = 0.22  # Likewise for each segment of _TIME_WARP_FRAMES, about a syllable.
_TIME_WARP_FRAMES = 30

# Changes over frequency are piecewise linear between this many evenly spaced knots.
_KNOT_COUNT = 5
# The shift of the knots as fractions of the band count: jointly (VTLP), and independently.
_MAX_VOCAL_TRACT_SHIFTS = 0.07 * np.array([0, 0.5, 0.6, 0.6, 0.6])
_MAX_FORMANT_SHIFT = 0.018
_MAX_GLOBAL_GAIN, _MAX_KNOT_GAIN = 0.15, 0.1  # Added to 1, to give each band's multiplier.
_MAX_OFFSET = 0.25  # In a band's standard deviations: globally, and again at each knot.

_FREQUENCY_MASK_COUNT = 2
_MAX_FREQUENCY_MASK_FRACTION = 0.2
_FRAMES_PER_TIME_MASK = 50  # On average.
_MAX_TIME_MASK_FRAMES = 10


def sample_frame_counts(frame_counts: Array, strength: float, rng: np.random.Generator) -> Array:
    """Return the frame counts of clips after tempo perturbation, as whole floats.

    They are sampled before the other augmentations, because batches are formed by length.
    """
    log_factors = strength * rng.uniform(-_MAX_LOG_TEMPO, _MAX_LOG_TEMPO, len(frame_counts))
    return np.rint(frame_counts * np.exp(log_factors))


def augment_features(
    features: Array, frame_count: int, strength: float, rng: np.random.Generator
) -> Array:
    """Return augmented features [frame_count, bands] from normalised features [frames, bands]."""

    def sample_noise(count: int = 1) -> Array:
        return strength * rng.uniform(-1, 1, count)

    band_count = features.shape[1]
    segment_count = frame_count // _TIME_WARP_FRAMES + 1
    segment_lengths = np.exp(_MAX_LOG_TIME_WARP * sample_noise(segment_count))
    boundaries = np.r_[0, segment_lengths.cumsum()]
    source_boundaries = boundaries / boundaries[-1] * (len(features) - 1)
    warped = _interpolate_rows(features, _interpolate_knots(source_boundaries, frame_count))

    vocal_tract_shifts = _MAX_VOCAL_TRACT_SHIFTS * sample_noise()
    shifts = vocal_tract_shifts + _MAX_FORMANT_SHIFT * sample_noise(_KNOT_COUNT)
    source_bands = np.arange(band_count) + band_count * _interpolate_knots(shifts, band_count)
    warped = _interpolate_rows(warped.T, source_bands).T

    # The mean and variance by which a band was normalised depend on the rest of the utterance.
    gains = 1 + _MAX_GLOBAL_GAIN * sample_noise() + _MAX_KNOT_GAIN * sample_noise(_KNOT_COUNT)
    offsets = _MAX_OFFSET * (sample_noise() + sample_noise(_KNOT_COUNT))
    band_gains = _interpolate_knots(gains, band_count)
    augmented = warped * band_gains + _interpolate_knots(offsets, band_count)

    time_mask_count = rng.poisson(strength * frame_count / _FRAMES_PER_TIME_MASK)
    max_masked_bands = round(strength * _MAX_FREQUENCY_MASK_FRACTION * band_count)
    _mask_rows(augmented.T, _FREQUENCY_MASK_COUNT, max_masked_bands, rng)
    _mask_rows(augmented, time_mask_count, _MAX_TIME_MASK_FRAMES, rng)
    return augmented


def _mask_rows(matrix: Array, mask_count: int, max_width: int, rng: np.random.Generator) -> None:
    """Set random ranges of rows to 0, which is the mean of the features, in place."""
    for width in rng.integers(max_width + 1, size=mask_count):
        start = rng.integers(max(len(matrix) - width, 0) + 1)
        matrix[start : start + width] = 0


def _interpolate_knots(knots: Array, count: int) -> Array:
    """Return count evenly spaced values of the piecewise linear function through the knots."""
    return np.interp(np.linspace(0, len(knots) - 1, count), np.arange(len(knots)), knots)


def _interpolate_rows(matrix: Array, indices: Array) -> Array:
    """Return the rows at fractional indices, by linear interpolation."""
    indices = indices.clip(0, len(matrix) - 1)
    lower = np.minimum(indices.astype(int), len(matrix) - 2)
    return matrix[lower] + (matrix[lower + 1] - matrix[lower]) * (indices - lower)[:, None]
