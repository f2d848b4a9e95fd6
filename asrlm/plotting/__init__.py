"""Matplotlib figures of recordings, learning curves, weight tuning and word vectors."""
