"""Scoring text with Hugging Face causal language models."""
