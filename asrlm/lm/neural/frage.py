"""Frequency-agnostic word embeddings (FRAGE; Gong et al. 2018).

Training alone separates the embeddings of rare words from those of frequent ones, whatever they
mean. Here a logistic regression learns to tell the two apart, and the embeddings receive its
gradient reversed. It is needed only in training, so a model file does not include it.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_FREQUENT_FRACTION = 0.2
_LEARNING_RATE = 0.02


class FrequencyDiscriminator(nn.Module):
    """A linear classifier of embeddings as rare or frequent, which starts with zero weights."""

    def __init__(self, embedding_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(embedding_size))
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, embeddings: Tensor) -> Tensor:
        """Return the class-balanced loss for [words, size], in order of descending frequency."""
        logits = embeddings @ self.weight + self.bias  # Positive for a word that seems rare.
        frequent_count = max(round(_FREQUENT_FRACTION * len(logits)), 1)
        frequent, rare = logits[:frequent_count], logits[frequent_count:]
        return functional.softplus(frequent).mean() + functional.softplus(-rare).mean()

    def train_step(self, embeddings: Tensor) -> Tensor:
        """Take one step of gradient descent, and return the loss's gradient for `embeddings`."""
        embeddings = embeddings.detach().requires_grad_()
        parameters = list(self.parameters())
        embedding_gradient, *gradients = torch.autograd.grad(
            self(embeddings), [embeddings, *parameters]
        )
        with torch.no_grad():
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.sub_(gradient, alpha=_LEARNING_RATE)
        return embedding_gradient
