"""SVG drawings as a lattice output format."""

from asrlm.lattice.formats.base import FormatWriteOptions, FormatWriter
from asrlm.lattice.lattice import Lattice


class SvgWriter(FormatWriter):
    """Writes each lattice as a drawing of up to `options.max_arcs` arcs."""

    def __init__(self, first_lattice: Lattice, options: FormatWriteOptions) -> None:
        self._max_arcs = options.max_arcs

    def format_lattice(self, lattice: Lattice) -> str:
        """Return the lattice's SVG document."""
        return lattice.svg(self._max_arcs)
