"""The architecture of a neural LM, and the class ids that all architectures share.

A class is one output of the softmax. A word model has one for each word of its shortlist, the most
frequent training words, and one out-of-shortlist (OOS) class for all other words.

The command line imports this module at start-up, so it imports neither NumPy nor PyTorch.
"""

from dataclasses import dataclass

NEURAL_LM_KINDS = ("ffnn", "rnn", "lstm", "char-lstm")

OOS_CLASS = 0  # Every out-of-shortlist word.
EOS_CLASS = 1  # The class of </s>. As an input, it also stands for the <s> of the next sentence.
FIRST_WORD_CLASS = 2

_ADAPTIVE_SOFTMAX_CUTOFFS = (2000, 6000, 14000)


@dataclass(frozen=True)
class LMArchitecture:
    """The type and sizes of a network.

    The field names are the keys of the model file's header, which can omit those with a default.
    """

    # The number of classes: OOS, </s>, then the shortlist by descending frequency, or the bytes.
    classes: int
    embedding: int  # The size of the embeddings.
    hidden: int  # The size of each hidden layer, except the last one if `plain`.
    network: str = "lstm"  # One of "ffnn", "rnn", "lstm" and "char-lstm".
    layers: int = 1  # The number of hidden layers.
    order: int = 0  # The n-gram order of a feed-forward network; 0 for the others.
    carry: bool = False  # Whether the state carries over from one sentence to the next.
    # If False, the input embeddings are layer-normalised, a linear projection maps the last layer
    # from `hidden` to `embedding` units, and the softmax is adaptive. If True, the network has
    # AWD-LSTM's layout (Merity et al. 2018): no layer norm, no projection, and a full softmax.
    plain: bool = False
    softmaxes: int = 1  # The number of components in a mixture of softmaxes (Yang et al. 2018).

    @property
    def feature_size(self) -> int:
        """The size of the softmax's input. A mixture has a vector and a logit per component."""
        return self.embedding if self.softmaxes == 1 else self.softmaxes * (self.embedding + 1)

    @property
    def cluster_ends(self) -> list[int]:
        """The exclusive end of the class range of each cluster of the adaptive softmax."""
        if self.plain:
            return [self.classes]
        cutoffs = [cutoff for cutoff in _ADAPTIVE_SOFTMAX_CUTOFFS if cutoff < self.classes]
        return [*cutoffs, self.classes]

    @property
    def output_size(self) -> int:
        """The size of the last hidden layer. If `plain`, it must match the tied embeddings."""
        return self.embedding if self.plain else self.hidden

    @property
    def is_character_level(self) -> bool:
        """Whether the classes are UTF-8 bytes instead of words."""
        return self.network == "char-lstm"
