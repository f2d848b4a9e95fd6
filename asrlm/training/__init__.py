"""The training infrastructure that neural language models and acoustic models share."""
