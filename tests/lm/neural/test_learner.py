"""Single training steps: the gradient and the weight average."""

import pytest
import torch

from asrlm.lm.neural.architecture import LMArchitecture
from asrlm.lm.neural.batches import make_epoch_windows
from asrlm.lm.neural.learner import LMLearner
from asrlm.lm.neural.network import LMNetwork
from tests.lm.neural_models import make_hyperparameters, make_random_text

ARCHITECTURE = LMArchitecture(classes=30, embedding=4, hidden=5)


def test_sgd_averages_uniformly_after_start_averaging():
    hyperparameters = make_hyperparameters(optimiser="sgd", rate=1, batch=2, window=8)
    learner = LMLearner(LMNetwork(ARCHITECTURE), hyperparameters)
    windows = make_epoch_windows(make_random_text(), hyperparameters, 0)
    averaged_embeddings = []
    for step, window in enumerate(windows[:24], start=1):
        learner.train_step(window, 1)
        if step == 8:
            assert learner.averaged_network.embedding.equal(learner.network.embedding)
            learner.start_averaging()
        elif step > 8 and step % 4 == 0:
            averaged_embeddings.append(learner.network.embedding.detach().clone())
    expected = torch.stack(averaged_embeddings).mean(dim=0)
    torch.testing.assert_close(learner.averaged_network.embedding, expected)


def test_train_step_computes_gradient_of_regularised_loss(monkeypatch):
    monkeypatch.setattr("asrlm.training.optimisation.select_compute_dtype", lambda _: torch.float32)
    hyperparameters = make_hyperparameters(
        batch=3, window=6, dropout=0, activation_penalty=2, change_penalty=5, clip=99
    )
    network = LMNetwork(ARCHITECTURE)
    window = make_epoch_windows(make_random_text(), hyperparameters, 0)[0]
    classes = network.to_index_tensor(window.classes)
    output = network(classes[:-1], network.make_initial_state(3))
    logits = output.features.flatten(0, 1) @ network.embedding.T + network.output_bias
    loss = torch.nn.functional.cross_entropy(logits, classes[1:].flatten())
    penalty = 2 * output.hidden.square().mean() + 5 * output.hidden.diff(dim=0).square().mean()
    expected = torch.autograd.grad(loss + penalty, list(network.parameters()))

    assert LMLearner(network, hyperparameters).train_step(window, 1) == pytest.approx(loss.item())
    torch.testing.assert_close([parameter.grad for parameter in network.parameters()], expected)


def test_muon_updates_every_parameter_and_orthogonalises_layer_updates():
    def compute_updates(optimiser):
        hyperparameters = make_hyperparameters(optimiser=optimiser, batch=8, weight_decay=0)
        torch.manual_seed(0)
        learner = LMLearner(LMNetwork(ARCHITECTURE), hyperparameters)
        learner.train_step(make_epoch_windows(make_random_text(), hyperparameters, 0)[0], 1)
        initial = learner.averaged_network.state_dict()
        return {key: value - initial[key] for key, value in learner.network.state_dict().items()}

    updates = compute_updates("muon")
    assert all(update.any() for update in updates.values())
    key = "layers.0.input_gates.weight"
    assert torch.linalg.cond(updates[key]) < 2 < torch.linalg.cond(compute_updates("sgd")[key])


def test_frage_moves_rare_and_frequent_embeddings_together():
    distances = {}
    for frage in (0, 5):
        hyperparameters = make_hyperparameters(optimiser="sgd", rate=0.3, batch=2, frage=frage)
        torch.manual_seed(0)
        network = LMNetwork(ARCHITECTURE)
        network.embedding.data[8:] += 1  # The rare four fifths of the 28 words.
        learner = LMLearner(network, hyperparameters)
        for window in make_epoch_windows(make_random_text(200), hyperparameters, 0):
            learner.train_step(window, 1)
        distances[frage] = (network.embedding[2:8].mean(0) - network.embedding[8:].mean(0)).norm()
    assert distances[5] < 0.8 * distances[0]
