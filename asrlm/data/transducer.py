"""The interface between a transducer's networks and the search, and the frames that they share.

A transducer (RNN-T; Graves 2012) has no emissions. Its *prediction network* reads the labels so
far, and its *joint network* combines that with one frame of the encoder's output to give the next
label's probabilities. A blank advances to the next frame. A token-and-duration transducer (TDT; Xu
et al. 2023) also predicts by how many frames to advance after each label or blank. An RNN-T is
treated as a TDT whose only duration is 0.

So the acoustic model's output is an array of the records that `make_frame_dtype` describes, which
is chunked, spliced and segmented as emissions are.
"""

from typing import Protocol

import numpy as np

from asrlm.utils.arrays import Array, make_record_dtype

MAX_DURATION = 8  # In frames.


class Transducer(Protocol):
    """A prediction network and a joint network. Calls can be concurrent."""

    blank: int
    max_symbols_per_frame: int  # After this many labels, a path advances to the next frame.
    blank_frame: Array  # The record of a frame that bypasses the encoder.

    def predict(self, states: Array, labels: Array) -> Array:
        """Return the prediction network's float32 states [rows, size] after `labels` [rows]."""

    def join(self, encoding: Array, states: Array) -> tuple[Array, Array]:
        """Return the joint network's output for one frame's `encoding` and each of `states`.

        It is the labels' natural-log probabilities [rows, labels], and the probabilities
        [rows, MAX_DURATION + 1] of the durations from 0 up. Both are C-contiguous float32. A blank
        with the duration 0 advances by one frame.
        """


def make_frame_dtype(encoding_size: int, state_size: int, max_symbols_per_frame: int) -> np.dtype:
    """Return the dtype of a transducer's frames. A *chunk* is one input of the encoder."""
    return make_record_dtype(
        # The encoder's output, as the joint network takes it.
        encoding=np.dtype((np.float32, encoding_size)),
        # The labels that greedy decoding of the chunk emits on this frame, padded with blanks.
        greedy_labels=np.dtype((np.int32, (max_symbols_per_frame,))),
        # The prediction network's state before them, from which a search can start in mid-chunk.
        greedy_state=np.dtype((np.float32, state_size)),
        # False if the frame bypassed the encoder, and so has no labels.
        is_encoded=np.bool_,
        starts_chunk=np.bool_,
    )
