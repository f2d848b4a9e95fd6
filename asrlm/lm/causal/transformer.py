"""Scoring token sequences with a Hugging Face network, computing each shared prefix once."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from asrlm.lm.causal.prefix_tree import PackedRow, PrefixTree
from asrlm.utils.arrays import Array, concatenate_ranges

# The model types that respect custom position ids and a 4-D attention mask, so that one input row
# can hold a subtree. Other types may be recurrent, or may measure distance along the row, so each
# of their rows holds a single path.
TREE_ATTENTION_MODEL_TYPES = frozenset(
    [
        "gemma",
        "gpt2",
        "gpt_bigcode",
        "gpt_neox",
        "gptj",
        "granite",
        "llama",
        "mistral",
        "olmo",
        "olmo2",
        "opt",
        "phi",
        "phi3",
        "qwen2",
        "qwen3",
        "smollm3",
        "stablelm",
        "starcoder2",
    ]
)
# The model types whose layers `quantise_network` can replace. GPT-2's are not `nn.Linear`.
INT8_MODEL_TYPES = TREE_ATTENTION_MODEL_TYPES - {"gpt2"}

# A row starts with its context, the ancestors of its first new node, which this limit excludes.
# A longer row spends more time on attention, and a shorter one on repeating its context.
_MAX_ROW_TOKENS = 160
_MAX_BATCH_TOKENS = 800  # Including padding.
_SOFTMAX_CHUNK_ROWS = 8  # On a CPU, logits are normalised in chunks that fit the cache.


class Transformer:
    """A frozen Hugging Face causal LM network, `network`, that scores prefix trees."""

    def __init__(self, network: "transformers.PreTrainedModel") -> None:
        self.network = network.eval().requires_grad_(False)
        self.supports_tree_attention = network.config.model_type in TREE_ATTENTION_MODEL_TYPES
        if self.supports_tree_attention and network.dtype != torch.float32:
            _subtract_mean_logit(network.get_output_embeddings())

    def score_sequences(self, sequences: Sequence[Sequence[int]]) -> Array:
        """Return the log-probability of each token sequence, conditioned on its first token."""
        tree = PrefixTree(sequences)
        node_count = len(tree.tokens)
        # The children of node n are nodes_by_parent[child_offsets[n] : child_offsets[n + 1]].
        nodes_by_parent = np.argsort(tree.parents, kind="stable")
        child_offsets = np.searchsorted(tree.parents[nodes_by_parent], np.arange(node_count + 1))
        node_scores = np.zeros(node_count)
        all_rows = tree.pack_rows(_MAX_ROW_TOKENS, can_branch=self.supports_tree_attention)
        for rows in _batch_by_length(all_rows):
            for row, row_logits in zip(rows, self._compute_logits(tree, rows), strict=True):
                parents = row.nodes[row.context_length :]
                parent_logits = row_logits[row.context_length : len(row.nodes)]
                child_counts = child_offsets[parents + 1] - child_offsets[parents]
                children = nodes_by_parent[concatenate_ranges(child_offsets[parents], child_counts)]
                parent_indices = np.repeat(np.arange(len(parents)), child_counts)
                node_scores[children] = _gather_log_probs(
                    parent_logits, parent_indices, tree.tokens[children]
                )
        return tree.sum_by_sequence(node_scores)

    @torch.inference_mode()
    def _compute_logits(self, tree: PrefixTree, rows: Sequence[PackedRow]) -> Tensor:
        """Return logits, [rows, tokens, vocabulary].

        Rows are padded on the right, where no real token attends.
        """
        max_length = max(len(row.nodes) for row in rows)
        tokens = np.zeros((len(rows), max_length), int)
        for padded_tokens, row in zip(tokens, rows, strict=True):
            padded_tokens[: len(row.nodes)] = tree.tokens[row.nodes]
        inputs = {"input_ids": torch.from_numpy(tokens), "attention_mask": torch.ones(tokens.shape)}
        if self.supports_tree_attention:
            row_masks = [row.build_attention_mask(max_length) for row in rows]
            can_attend = torch.from_numpy(np.stack(row_masks))
            dtype = self.network.dtype
            additive_mask = torch.where(can_attend, 0, torch.finfo(dtype).min).to(dtype)
            inputs["position_ids"] = can_attend.sum(dim=2) - 1  # The depth of each node.
            inputs["attention_mask"] = additive_mask[:, None]
        inputs = {name: tensor.to(self.network.device) for name, tensor in inputs.items()}
        return self.network(**inputs, use_cache=False).logits


def _subtract_mean_logit(output_layer: nn.Linear) -> None:
    """Shift the layer's logits, before any bias, to a mean of zero. The softmax is unchanged.

    GPT-2's logits are near -100, where the resolution of bfloat16 is only 0.5.
    """
    weight = output_layer.weight
    output_layer.weight = nn.Parameter(weight - weight.mean(dim=0), requires_grad=False)


def _batch_by_length(rows: Iterable[PackedRow]) -> Iterator[list[PackedRow]]:
    """Yield batches of rows of similar length, each within the padded token limit if possible."""
    batch: list[PackedRow] = []
    for row in sorted(rows, key=lambda row: len(row.nodes)):
        padded_token_count = (len(batch) + 1) * len(row.nodes)
        if batch and padded_token_count > _MAX_BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch


def _gather_log_probs(logits: Tensor, rows: Array, tokens: Array) -> Array:
    """Return log_softmax(logits)[rows, tokens] in float32, without storing the whole softmax."""
    chunks = logits.split(_SOFTMAX_CHUNK_ROWS) if logits.is_cpu else [logits]
    log_normalisers = torch.cat([chunk.float().logsumexp(dim=1) for chunk in chunks])
    return (logits[rows, tokens].float() - log_normalisers[rows]).cpu().numpy()
