"""IBM's Granite Speech CTC models, run without transformers and in int8 where that is faster."""
