"""The data types that pipeline stages exchange, and their file formats."""
