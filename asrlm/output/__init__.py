"""Writers for transcripts, N-best lists and per-stage WER reports."""
