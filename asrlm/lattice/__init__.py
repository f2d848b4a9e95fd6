"""Word lattices: the data structure, path algorithms, drawing, and file input and output."""
