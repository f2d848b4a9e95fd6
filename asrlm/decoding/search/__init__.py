"""The Numba kernels of the CTC prefix beam search. `beam_search.py` has the overview."""
