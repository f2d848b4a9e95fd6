"""NumPy type aliases, and array helpers that several packages use."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]  # An array of any dtype. Docstrings give the dtype and the shape.
Record = Any  # One element of a structured array, whose fields Numba exposes as attributes.


def concatenate_ranges(starts: Array, lengths: Array) -> Array:
    """Return the concatenation of `range(starts[i], starts[i] + lengths[i])` over all i."""
    output_ends = np.cumsum(lengths)
    output_starts = output_ends - lengths
    total_length = output_ends[-1] if len(output_ends) else 0
    return np.repeat(starts - output_starts, lengths) + np.arange(total_length)


def as_read_only(array: Array) -> Array:
    """Return a read-only view of `array`.

    Numba treats read-only and writable arrays as different types. If a kernel's argument can be
    a read-only memory map, making it always read-only avoids a second compilation.
    """
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def make_record_dtype(**fields: DTypeLike) -> np.dtype:
    """Return a structured dtype with `fields` in the order given, aligned like a C struct."""
    return np.dtype(list(fields.items()), align=True)


def find_distinct(values: Array) -> tuple[Array, Array]:
    """Return `np.unique(values, return_inverse=True)` of a vector, with less time for each call."""
    ordered = values.copy()
    ordered.sort()
    is_first = np.empty(len(values), bool)
    is_first[:1] = True
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    distinct_values = ordered[is_first]
    return distinct_values, distinct_values.searchsorted(values)
