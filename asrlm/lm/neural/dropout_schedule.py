"""Dropout schedules in Kaldi's notation (Cheng et al. 2017), such as "0,1@0.5,0.2".

A schedule is a piecewise linear function of the run's progress. Its first and last values are for
the start and the end, and each one between them is VALUE@PROGRESS. Here a value is a multiplier of
every dropout rate, whereas Kaldi's is the rate itself.
"""

from typing import NamedTuple

import numpy as np

from asrlm.utils.errors import InputError

CONSTANT_SCHEDULE = "1,1"


class DropoutSchedule(NamedTuple):
    """The breakpoints of a schedule."""

    progress: list[float]  # Ascending, from 0 to 1.
    multipliers: list[float]

    @classmethod
    def parse(cls, text: str) -> "DropoutSchedule":
        """Return the schedule that `text` describes, or raise InputError."""
        error = InputError(
            "`dropout_schedule` must be FIRST,VALUE@PROGRESS,...,LAST with numbers from 0 to 1 and "
            f"ascending progress, such as '0,1@0.5,0.2', got {text!r:.60}"
        )
        try:
            first, *middle, last = str(text).split(",")
            points = [(first, "0"), *(point.split("@") for point in middle), (last, "1")]
            progress = [float(position) for _, position in points]
            multipliers = [float(value) for value, _ in points]
        except ValueError:
            raise error from None
        is_in_range = all(0 <= number <= 1 for number in progress + multipliers)
        if not is_in_range or progress != sorted(progress):
            raise error
        return cls(progress, multipliers)

    def get_multiplier(self, progress: float) -> float:
        """Return the multiplier of the dropout rates at a fraction of the run."""
        return float(np.interp(progress, self.progress, self.multipliers))
