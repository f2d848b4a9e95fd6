import pytest

import asrlm
from tests.causal_models import make_causal_model


@pytest.fixture(scope="package")
def causal_lm(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "tiny"
    make_causal_model(directory)
    return asrlm.load_lm(directory)
