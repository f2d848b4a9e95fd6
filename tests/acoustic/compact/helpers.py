"""Inputs that the tests of the compact model share."""

import numpy as np

from asrlm.acoustic.compact.clips import Clip


def make_clip(frame_count, labels):
    return Clip(id="", text="", labels=np.array(labels), file_offset=0, frame_count=frame_count)
