"""One reader for each transcript format, for references, hypotheses, audio lists and LM text."""
