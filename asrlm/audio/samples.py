"""Arrays of samples: validation of users' arrays and tensors, scaling, and mixing down."""

import sys
from numbers import Real
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from asrlm.utils.arrays import Array
from asrlm.utils.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

BLOCK_SAMPLES = 1 << 18  # The samples per channel in one block.
MAX_CHANNELS = 256  # Mixing down takes memory that is quadratic in their number.

_MIN_RATE, _MAX_RATE = 1000, 3_000_000
# A channel has inverted polarity if its correlation with the loudest channel is below this.
_INVERTED_POLARITY_CORRELATION = -0.7


def validate_rate(rate: object) -> int:
    """Return the sample rate of an array as an integer. It can be a NumPy or PyTorch scalar."""
    if rate is None:
        raise InputError("samples need their sample rate in Hz as `rate`, such as 16000")
    if getattr(rate, "shape", None) in ((), (1,)):
        rate = rate.item()  # type: ignore[attr-defined]
    if not (isinstance(rate, Real) and _MIN_RATE <= float(rate) <= _MAX_RATE):
        value = rate if isinstance(rate, Real | str) else type(rate).__name__
        raise InputError(f"`rate` must be a sample rate in Hz, such as 16000, got {value!r:.40}")
    return round(float(rate))


def is_sample_vector(value: object) -> bool:
    """Return whether `value` is a 1-D array or tensor of numbers, as opposed to one of paths."""
    if _is_tensor(value):
        return value.ndim == 1
    return isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "fiu"


def _is_tensor(value: object) -> "TypeGuard[Tensor]":
    torch = sys.modules.get("torch")  # If it has not been imported, there are no tensors.
    return torch is not None and isinstance(value, torch.Tensor)


def to_channels(samples: object) -> Array:
    """Return an array, a tensor or a list of samples as finite float32 [length, channels].

    The channels are the shorter axis. A third axis of length 1, such as a batch's, is dropped.
    """
    if _is_tensor(samples):
        tensor = samples.detach().cpu()
        samples = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    try:
        array = np.asarray(samples)
    except (ValueError, TypeError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "fiu" or not array.ndim:
        actual = (
            f"{array.dtype} array" if isinstance(samples, np.ndarray) else type(samples).__name__
        )
        raise InputError(
            "`audio` must be a path, the bytes of a file, a binary file object, or an array of "
            f"samples, got {actual}"
        )
    if array.ndim > 2:
        array = np.atleast_1d(array.squeeze())
    if array.ndim > 2:
        raise InputError(f"`audio` must have one or two axes, got shape {array.shape}")
    if array.ndim == 1:
        array = array[:, None]
    elif 0 < len(array) < array.shape[1]:
        array = array.T
    if array.shape[1] > MAX_CHANNELS and len(array):
        raise InputError(f"`audio` has {array.shape[1]} channels; the limit is {MAX_CHANNELS}")
    array = convert_to_float(_narrow_integers(array))
    if not np.isfinite(array).all():
        raise InputError("`audio` has samples that are NaN or infinite")
    return array


def _narrow_integers(array: Array) -> Array:
    """Return 16-bit or 32-bit values in that type, if they are stored in a wider one.

    Python's integers, for example, become int64 whatever the bit depth of the audio.
    """
    if array.dtype.kind == "i" and array.size:
        for dtype in (np.int16, np.int32):
            limits = np.iinfo(dtype)
            is_wider = array.itemsize > limits.dtype.itemsize
            if is_wider and limits.min <= array.min() and array.max() <= limits.max:
                return array.astype(dtype)
    return array


def convert_to_float(samples: Array) -> Array:
    """Return float32 samples. The range of an integer type is scaled to [-1, 1)."""
    if samples.dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):  # Callers check that they are finite.
            return samples.astype(np.float32, copy=False)
    scaled = samples.astype(np.float32)
    scaled *= 2.0 ** (1 - 8 * samples.itemsize)
    return scaled - 1 if samples.dtype.kind == "u" else scaled


def mix_down(samples: Array) -> Array:
    """Average [length, channels] to [length], inverting the channels that would cancel out."""
    if samples.shape[1] <= 1 or not len(samples):
        return samples.ravel()
    covariance = np.cov(samples, rowvar=False, bias=True)
    variances = covariance.diagonal()
    thresholds = _INVERTED_POLARITY_CORRELATION * np.sqrt(variances * variances.max())
    is_inverted = covariance[variances.argmax()] < thresholds
    signs = np.where(is_inverted == is_inverted[0], 1, -1)  # The first channel keeps its polarity.
    return samples @ (signs / len(signs)).astype(np.float32)
