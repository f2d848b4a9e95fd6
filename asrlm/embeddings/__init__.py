"""Word embeddings: file formats, word2vec training, similarity queries, analogies and alignment."""
