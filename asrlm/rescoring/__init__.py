"""Second-pass rescoring of lattices and N-best lists, and tuning of the score weights."""
