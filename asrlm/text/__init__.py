"""Text normalisation, verbalisation, vocabularies and corpora."""
