import numpy as np
import pytest

import asrlm
from asrlm.acoustic.compact.alphabet import BpeAlphabet, normalise_transcript


@pytest.mark.parametrize(
    ("transcript", "expected"),
    [
        ("Żółw, [noise] well-known <unk> we’re", "żółw well known we're"),
        ("Straße ΟΔΟΣ काम", "straße οδος काम"),
        ("안녕 하세요", "안녕 하세요"),
        ("你好，世界。ok", "你好世界ok"),
        ("สวัสดี ครับ", "สวัสดีครับ"),
    ],
)
@pytest.mark.parametrize("max_merges", [0, 3, 100])
def test_encode_text_round_trips_through_decoder_in_any_script(transcript, expected, max_merges):
    text = normalise_transcript(transcript)
    alphabet = BpeAlphabet([text] * 20, max_merges)
    alignment = np.array([[label, label, 0] for label in alphabet.encode_text(text)]).ravel()
    log_probs = np.where(np.arange(len(alphabet.names)) == alignment[:, None], 0, -30.0)
    assert alphabet.decode_alignment(alignment) == expected
    assert asrlm.Decoder(alphabet.names).decode(log_probs).text == expected
    assert sum(len(name) > 1 for name in alphabet.names[1:]) <= max_merges
