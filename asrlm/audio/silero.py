"""The Silero VAD network, which gives the probability of speech in each 32 ms of 16 kHz audio.

The weights are read from the safetensors file of the `silero-vad` package. The package itself is
not imported: that would set PyTorch's thread count to 1 for the whole process, and its TorchScript
model takes one frame per call. Here, each layer processes all the frames at once.
"""

from functools import cache
from importlib.metadata import distribution

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

RATE = 16000
FRAME_SAMPLES = 512
CONTEXT_SAMPLES = 64  # Each frame is preceded by this many samples of the previous one.

LstmState = tuple[Tensor, Tensor]

_WEIGHTS_PATH = "silero_vad/data/silero_vad_16k.safetensors"
_FFT_SIZE, _FFT_HOP = 256, 128
_REFLECTED_SAMPLES = 64  # The padding at the end of a frame, which completes its last FFT window.
_CONVOLUTION_STRIDES = {"conv1": 1, "conv2": 2, "conv3": 2, "conv4": 1}
_HIDDEN_SIZE = 128


class SileroNetwork:
    """A magnitude spectrogram and four convolutions within each frame, then an LSTM over frames."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        self._weights = weights
        self._matrices = {  # [output channels, kernel size * input channels]
            name: weights[f"{name}.weight"].mT.flatten(1)
            for name in (*_CONVOLUTION_STRIDES, "final_conv")
        }
        # The stored STFT is a windowed Fourier basis, so its row for 0 Hz is the window.
        self._window = weights["stft_conv.weight"][0, 0]
        # On the meta device, no initial weights are drawn from the caller's random generator.
        self._lstm = nn.LSTM(_HIDDEN_SIZE, _HIDDEN_SIZE, device="meta")
        lstm_weights = {
            name: weights["lstm_cell." + name.removesuffix("_l0")]
            for name in self._lstm.state_dict()
        }
        self._lstm.load_state_dict(lstm_weights, assign=True)

    @torch.inference_mode()
    def __call__(self, frames: Tensor, state: LstmState | None) -> tuple[Tensor, LstmState]:
        """Return the speech probabilities [frames] of consecutive frames, and the next state.

        `frames` is float32 [frames, CONTEXT_SAMPLES + FRAME_SAMPLES]. `state` is None at the start
        of a recording.
        """
        padded = functional.pad(frames, (0, _REFLECTED_SAMPLES), "reflect")
        spectra = torch.fft.rfft(padded.unfold(1, _FFT_SIZE, _FFT_HOP) * self._window)
        hidden = (spectra.real.square() + spectra.imag.square()).sqrt()  # [frames, windows, bins]
        for name, stride in _CONVOLUTION_STRIDES.items():
            hidden = self._apply_convolution(name, hidden, stride).relu_()
        hidden, next_state = self._lstm(hidden.squeeze(1), state)
        logits = self._apply_convolution("final_conv", hidden.relu()[None], stride=1)
        return logits.flatten().sigmoid(), next_state

    def _apply_convolution(self, name: str, inputs: Tensor, stride: int) -> Tensor:
        """Convolve [batch, time, channels] as one product (im2col), which suits few time steps."""
        matrix, bias = self._matrices[name], self._weights[f"{name}.bias"]
        kernel_size = matrix.shape[1] // inputs.shape[2]
        padded = functional.pad(inputs, (0, 0, kernel_size // 2, kernel_size // 2))
        windows = padded.unfold(1, kernel_size, stride).mT.flatten(2)
        return functional.linear(windows.contiguous(), matrix, bias)


@cache
def load_silero_network() -> SileroNetwork:
    """Return the network, which has no state of its own and can be shared between threads."""
    weights_path = distribution("silero-vad").locate_file(_WEIGHTS_PATH)
    return SileroNetwork(load_file(str(weights_path)))
