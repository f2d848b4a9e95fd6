"""The table of lattice file formats."""

from asrlm.lattice.formats.base import LatticeFormat
from asrlm.lattice.formats.json_format import JsonLatticeReader, JsonLatticeWriter
from asrlm.lattice.formats.kaldi_binary_reader import BinaryKaldiReader
from asrlm.lattice.formats.kaldi_reader import KaldiReader
from asrlm.lattice.formats.kaldi_writer import KaldiWriter, NonCompactKaldiWriter
from asrlm.lattice.formats.nbest_toolkits import KaldiNbestReader, NemoNbestReader
from asrlm.lattice.formats.serialisation import LATTICE_SUFFIX
from asrlm.lattice.formats.slf_reader import SlfReader
from asrlm.lattice.formats.slf_writer import SlfWriter
from asrlm.lattice.formats.svg_writer import SvgWriter

DEFAULT_FORMAT = "json"
BINARY_KALDI_FORMAT = "kaldi-binary"

# By the name that the `format` parameter takes. The first reader that detects a file reads it, so
# formats with a more distinctive head come first.
LATTICE_FORMATS = {
    BINARY_KALDI_FORMAT: LatticeFormat(reader=BinaryKaldiReader()),
    "json": LatticeFormat(
        reader=JsonLatticeReader(),  # Also reads N-best lists in JSON Lines.
        writer=JsonLatticeWriter,
        input_suffixes=(LATTICE_SUFFIX,),
        output_suffixes=(".json",),
        default_suffix=LATTICE_SUFFIX,
    ),
    "slf": LatticeFormat(
        reader=SlfReader(),
        writer=SlfWriter,
        input_suffixes=(".slf", ".lat"),
        output_suffixes=(".slf",),
        default_suffix=".slf",
    ),
    "nemo-nbest": LatticeFormat(reader=NemoNbestReader()),
    "kaldi": LatticeFormat(
        reader=KaldiReader(),  # Also reads non-compact lattices.
        writer=KaldiWriter,
        input_suffixes=(".ark", ".ark.txt"),
        output_suffixes=(".ark", ".ark.txt"),
        default_suffix=".ark.txt",
    ),
    "kaldi-noncompact": LatticeFormat(writer=NonCompactKaldiWriter, default_suffix=".ark.txt"),
    "kaldi-nbest": LatticeFormat(reader=KaldiNbestReader()),
    "svg": LatticeFormat(
        writer=SvgWriter, output_suffixes=(".svg",), default_suffix=".svg", is_single_lattice=True
    ),
}
