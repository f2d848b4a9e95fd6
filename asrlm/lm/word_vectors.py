"""Exporting the embeddings of a word-level neural LM as word vectors."""

import os

from asrlm.embeddings.vectors import Vectors
from asrlm.lm.loading import load_lm
from asrlm.lm.neural.architecture import FIRST_WORD_CLASS
from asrlm.lm.neural.model import NeuralLM
from asrlm.utils.errors import InputError
from asrlm.utils.files import PathLike


def lm_vectors(lm: NeuralLM | PathLike = "default") -> Vectors:
    """Return a copy of the embeddings of the shortlist words, which the input and softmax share.

    The shortlist is the frequent words that the network predicts. lm is a word-level `NeuralLM`,
    the path of one, or "default" for the bundled LSTM.
    """
    source = "default-lstm" if lm == "default" else lm
    model = load_lm(source) if isinstance(source, str | os.PathLike) else source
    if not isinstance(model, NeuralLM) or model.is_open_vocabulary:
        raise InputError(f"{lm}: only word-level neural LMs (ffnn, rnn, lstm) have word vectors")
    words = model.weights.shortlist[1:]  # Excluding </s>.
    embeddings = model.weights.network.embedding[FIRST_WORD_CLASS : FIRST_WORD_CLASS + len(words)]
    return Vectors(words, embeddings.detach().float().cpu().numpy().copy())
