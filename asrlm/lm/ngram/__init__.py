"""Backoff n-gram language models: storage, file formats, estimation, pruning and mixing.

`store` defines the in-memory layout and the terms (arc, state, context, successor) that the other
modules use. Log-probabilities and backoff weights are natural logarithms throughout.
"""
