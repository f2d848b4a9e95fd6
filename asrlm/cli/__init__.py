"""The command line: click commands that build option dataclasses and call the library."""
