"""NVIDIA's Parakeet CTC and transducer models, run without transformers, in int8 if faster."""
