"""Presets by short name and by model id."""

import pytest

from asrlm.data.presets import Preset, get_preset


@pytest.mark.parametrize(
    ("name", "model_id"),
    [
        ("default", "ibm-granite/granite-speech-5.0-470m-turboctc"),
        ("granite", "ibm-granite/granite-speech-5.0-470m-turboctc"),
        ("parakeet", "nvidia/parakeet-ctc-0.6b"),
        ("small", "facebook/wav2vec2-base-960h"),
    ],
)
def test_short_name_and_stored_model_id_select_same_preset(name, model_id):
    assert get_preset(name) is get_preset(model_id) != Preset()
