import pytest

from asrlm.lm.neural.architecture import NEURAL_LM_KINDS
from tests.lm.neural_models import get_trained_lm


@pytest.fixture(params=[*NEURAL_LM_KINDS, "mixture"])
def neural_lm(request):
    """A trained model of each architecture, and an LSTM with a mixture of softmaxes."""
    return get_trained_lm(request.param)
