"""The output of the benchmarks: Markdown tables, and WERs in percent."""

from collections.abc import Sequence

import asrlm

_FIRST_COLUMN_WIDTH = 36  # In characters.
_MIN_COLUMN_WIDTH = 6


class MarkdownTable:
    """Prints its header at once, and each row as soon as it is measured, in aligned columns."""

    def __init__(self, first_title: str, *titles: str) -> None:
        self._widths = [max(len(title), _MIN_COLUMN_WIDTH) for title in titles]
        self.print_row(first_title, *titles)
        self.print_row(*("-" * width for width in (_FIRST_COLUMN_WIDTH, *self._widths)))

    def print_row(self, name: str, *values: object) -> None:
        """Print a row. A float has two decimals, and cells after the last value are empty."""
        texts = [f"{value:.2f}" if isinstance(value, float) else str(value) for value in values]
        padded_texts = [*texts, *[""] * (len(self._widths) - len(texts))]
        cells = map(str.rjust, padded_texts, self._widths)
        print(f"| {' | '.join([name.ljust(_FIRST_COLUMN_WIDTH), *cells])} |", flush=True)


def compute_wer(
    references: Sequence[str], hypotheses: Sequence[str], normalise: str = "default"
) -> float:
    """Return the WER in percent of one hypothesis for each reference."""
    return 100 * asrlm.wer(references, hypotheses, normalise=normalise).wer
