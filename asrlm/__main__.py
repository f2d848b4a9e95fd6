"""The entry point of `python -m asrlm`."""

from asrlm.cli.main import main

main()
