import pytest
import torch

from asrlm.training import muon


@pytest.mark.parametrize("shape", [(6, 12), (12, 6)])
def test_step_matches_pytorch_muon(monkeypatch, shape):
    monkeypatch.setattr(muon, "_NEWTON_SCHULZ_STEPS", 5)
    torch.manual_seed(0)
    actual = torch.full(shape, 0.1, requires_grad=True)
    expected = torch.full(shape, 0.1, requires_grad=True)
    optimisers = (
        muon.Muon([actual], peak_rate=0.1, weight_decay=0.5, dtype=torch.float32),
        torch.optim.Muon(
            [expected], lr=0.1, weight_decay=0.5, momentum=0.9, adjust_lr_fn="match_rms_adamw"
        ),
    )
    for _ in range(3):
        actual.grad = expected.grad = torch.randn(shape)
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(actual, expected, atol=0.004, rtol=0)  # PyTorch uses bfloat16.
