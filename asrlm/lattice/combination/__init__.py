"""System combination: the outputs of several recognisers become one lattice."""
