"""Lattice and N-best file formats. Other toolkits' conventions do not leave this package.

To add a format, implement the protocols of base.py in a new module and add a row to registry.py.
"""
