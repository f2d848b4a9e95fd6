"""Runs one peer decoder in its own process: `python peer_process.py PEER INPUT_DIRECTORY`.

Each line of standard input is a JSON request with `weights` and `beams`. The process decodes the
whole test set with them, and responds with one JSON line: [texts, seconds, CPU seconds]. It must
not import asrlm, because pyctcdecode runs in an environment with NumPy 1.
"""

import importlib
import json
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from timing import time_decoding

DecodeFunction = Callable[[np.ndarray], str]  # From emissions, [frames, labels], to text.


class PeerInputs:
    """The files that bench.py wrote to `directory`."""

    def __init__(self, directory: Path) -> None:
        metadata = json.loads((directory / "metadata.json").read_text())
        self.label_names: list[str] = metadata["label_names"]
        self.blank: int = metadata["blank"]
        self.lexicon: dict[str, list[int]] = metadata["lexicon"]  # Each word's label ids.
        self.arpa_path = str(directory / "lm.arpa")
        self.emissions: list[np.ndarray] = list(np.load(directory / "emissions.npz").values())


class PyctcdecodePeer:
    """pyctcdecode, or its port ctc-beam-decoder, which takes the same arguments."""

    def __init__(self, package_name: str, inputs: PeerInputs) -> None:
        module = importlib.import_module(package_name.replace("-", "_"))
        words = list(inputs.lexicon)
        build = partial(module.build_ctcdecoder, inputs.label_names, inputs.arpa_path, words)
        # Building a decoder reads the ARPA file, so it is repeated only when the weights change.
        self._build_decoder = lru_cache(maxsize=1)(build)

    def make_decode_function(
        self, weights: Sequence[float], beams: Sequence[float], **decode_options: object
    ) -> DecodeFunction:
        """Return a decoder for (alpha, beta, unk_score_offset) and (width, beam, token beam)."""
        beam_width, beam, token_beam = beams
        return partial(
            self._build_decoder(*weights).decode,
            beam_width=beam_width,
            beam_prune_logp=-beam,
            token_min_logp=-token_beam,
            **decode_options,
        )


class FlashlightPeer:
    """flashlight-text's lexicon decoder, with a trie of the LM's words."""

    def __init__(self, inputs: PeerInputs) -> None:
        # Imported here because pyctcdecode's environment does not have flashlight.
        from flashlight.lib.text.decoder import SmearingMode, Trie
        from flashlight.lib.text.decoder.kenlm import KenLM
        from flashlight.lib.text.dictionary import Dictionary

        label_names = inputs.label_names
        self._blank = inputs.blank
        self._silence = label_names.index("|") if "|" in label_names else inputs.blank
        self._words = [*inputs.lexicon, "<unk>"]
        self._lm = KenLM(inputs.arpa_path, Dictionary(self._words))
        self._trie = Trie(len(label_names), self._silence)
        start_state = self._lm.start(False)
        for word_id, label_ids in enumerate(inputs.lexicon.values()):
            if label_ids:
                _, lookahead_score = self._lm.score(start_state, word_id)
                self._trie.insert(label_ids, word_id, lookahead_score)
        self._trie.smear(SmearingMode.MAX)

    def make_decode_function(
        self, weights: Sequence[float], beams: Sequence[float]
    ) -> DecodeFunction:
        """Return a decoder for (lm_weight, word_score) and (width, beam, labels per frame)."""
        from flashlight.lib.text.decoder import CriterionType, LexiconDecoder, LexiconDecoderOptions

        beam_width, beam, labels_per_frame = beams
        lm_weight, word_score = weights
        options = LexiconDecoderOptions(
            beam_size=beam_width,
            beam_size_token=labels_per_frame,
            beam_threshold=beam,
            lm_weight=lm_weight,
            word_score=word_score,
            unk_score=-np.inf,
            sil_score=0.0,
            log_add=False,
            criterion_type=CriterionType.CTC,
        )
        unk_id = len(self._words) - 1
        transitions: list[float] = []  # CTC has no transition scores.
        is_token_lm = False
        decoder = LexiconDecoder(
            options,
            self._trie,
            self._lm,
            self._silence,
            self._blank,
            unk_id,
            transitions,
            is_token_lm,
        )

        def decode_text(emissions: np.ndarray) -> str:
            hypotheses = decoder.decode(emissions.ctypes.data, *emissions.shape)
            if not hypotheses:
                return ""
            return " ".join(self._words[word_id] for word_id in hypotheses[0].words if word_id >= 0)

        return decode_text


def main(peer_name: str, input_directory: str) -> None:
    """Serve requests until standard input ends."""
    inputs = PeerInputs(Path(input_directory))
    is_flashlight = peer_name == "flashlight-text"
    peer = FlashlightPeer(inputs) if is_flashlight else PyctcdecodePeer(peer_name, inputs)
    for request in sys.stdin:
        decode = peer.make_decode_function(**json.loads(request))
        print(json.dumps(time_decoding(decode, inputs.emissions)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
