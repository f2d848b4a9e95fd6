"""Errors, files, arrays and progress reporting. These depend on no other asrlm package."""
