"""The Muon optimiser (Jordan et al. 2024): Nesterov momentum with orthogonalised updates.

torch.optim.Muon computes only in bfloat16, which most CPUs must emulate.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
# Two fewer than usual, because with small batches the iterations take a third of a step's time.
_NEWTON_SCHULZ_STEPS = 3
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_UPDATE_RMS = 0.2  # The RMS of AdamW's updates, so that both optimisers can use one learning rate.
_NORM_EPSILON = 1e-12


class Muon(torch.optim.Optimizer):
    """Muon with decoupled weight decay, for parameters with two or more dimensions.

    The orthogonalisation is computed in dtype. The group key "peak" holds the peak learning rate,
    from which the training loop sets "lr" before each step.
    """

    def __init__(
        self, matrices: Iterable[Tensor], peak_rate: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        defaults = {"peak": peak_rate, "lr": peak_rate, "weight_decay": weight_decay}
        super().__init__(matrices, defaults)
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient."""
        (group,) = self.param_groups
        for matrix in group["params"]:
            if matrix.grad is None:
                continue
            state = self.state[matrix]
            if not state:
                state["momentum"] = torch.zeros_like(matrix)
            momentum = state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM)
            nesterov_gradient = matrix.grad.lerp(momentum, _MOMENTUM)
            update = _orthogonalise_matrix(nesterov_gradient.flatten(1).to(self._dtype))
            # The elements of a semi-orthogonal matrix have an RMS of 1 / sqrt(max(shape)).
            step_size = group["lr"] * _UPDATE_RMS * math.sqrt(max(update.shape))
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(update.view_as(matrix), alpha=step_size)


def _orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular values moved towards 1 by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:  # The transpose has the smaller Gram matrix.
        return _orthogonalise_matrix(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + _NORM_EPSILON)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix
