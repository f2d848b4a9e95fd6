"""CTC forced alignment of a known transcript."""
