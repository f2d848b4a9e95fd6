"""CTC acoustic models, which convert audio to emissions (per-frame label log-probabilities)."""
