"""Language models: back-off n-grams, asrlm's neural LMs, and Hugging Face causal LMs."""
