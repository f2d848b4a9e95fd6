"""Plain-text and JSON summaries of lattices, confusion networks and tuning."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from asrlm.lattice.lattice import Lattice
from asrlm.output.writers import format_json_line
from asrlm.text.normalisation import to_field

if TYPE_CHECKING:
    from asrlm.rescoring.tuning import Tuning

_STATISTICS_HEADER = "    nodes      arcs   words   seconds  density   depth  id\n"


class LatticeStatistics(NamedTuple):
    """The size of a lattice. The field names are the keys of its JSON output."""

    id: str
    nodes: int
    arcs: int
    words: int  # On the best path.
    seconds: float
    density: float  # Arcs for each word of the best path.
    depth: float  # Arcs that cross an average point in time.
    weights: dict[str, float]
    word_bonus: float


def measure_lattice(lattice: Lattice) -> LatticeStatistics:
    """Return the lattice's size, density, depth and weights."""
    return LatticeStatistics(
        id=lattice.id,
        nodes=lattice.node_count,
        arcs=len(lattice),
        words=len(lattice.best().text.split()),
        seconds=lattice.duration,
        density=lattice.density(),
        depth=lattice.depth,
        weights=dict(lattice.weights),
        word_bonus=lattice.word_bonus,
    )


def format_statistics_table(rows: Iterable[LatticeStatistics]) -> Iterator[str]:
    """Yield a header, a line for each lattice as it arrives, and totals if there are several."""
    row_count = nodes = arcs = words = 0
    seconds = arc_seconds = 0.0
    for row in rows:
        if not row_count:
            yield _STATISTICS_HEADER
        yield _format_statistics_row(row)
        row_count += 1
        nodes += row.nodes
        arcs += row.arcs
        words += row.words
        seconds += row.seconds
        arc_seconds += row.depth * row.seconds
    if row_count > 1:
        density, depth = arcs / (words or 1), arc_seconds / (seconds or 1)
        name = f"(all {row_count})"
        totals = LatticeStatistics(name, nodes, arcs, words, seconds, density, depth, {}, 0.0)
        yield _format_statistics_row(totals)


def _format_statistics_row(row: LatticeStatistics) -> str:
    """The id is last, so that the columns align without knowing the longest id."""
    return (
        f"{row.nodes:9} {row.arcs:9} {row.words:7} {row.seconds:9.2f} {row.density:8.1f} "
        f"{row.depth:7.1f}  {row.id}\n"
    )


def format_confusion_network(lattice: Lattice, *, as_json: bool) -> str:
    """Return the lattice's confusion network as a line of JSON, or in Kaldi's sausage format."""
    network = lattice.confusion_network()
    if as_json:
        slots = [slot._asdict() for slot in network.slots]
        return format_json_line({"id": lattice.id, "risk": network.risk, "slots": slots})
    fields = [to_field(lattice.id)]
    for slot in network.slots:
        entries = (f"{to_field(word) or '<eps>'} {prob:.4g}" for word, prob in slot.words.items())
        fields.append(f"[ {' '.join(entries)} ]")
    return " ".join(fields) + "\n"


def format_tuning_report(tuning: "Tuning", fold_count: int) -> str:
    """Return tables of the tuned weights and of the WER before and after tuning."""
    weights = {**tuning.weights.weights, "word bonus": tuning.weights.word_bonus}
    tuned_note = f"optimistic, since it was tuned on these {tuning.words:,} words"
    folds_note = f"in {fold_count} blocks; a fairer guide"
    if tuning.keeps_defaults or tuning.keeps_first_pass:
        kept_weights = "default" if tuning.keeps_defaults else "first pass's"
        tuned_note = f"the {kept_weights} weights are kept"
        folds_note = "of the fitted weights, which are not used"
    error_rates = (
        ("before", tuning.before, ""),
        ("tuned", tuning.tuned, tuned_note),
        ("cross-validated", tuning.cross_validated, folds_note),
    )
    width = max(map(len, [*weights, "cross-validated"]))
    lines = [f"{'score':{width}}   weight"]
    lines += [f"{name:{width}}{weight:9.3f}" for name, weight in weights.items()]
    lines += ["", f"{'':{width}}    WER %"]
    lines += [f"{name:{width}}{100 * wer:9.2f}  {note}".rstrip() for name, wer, note in error_rates]
    return "\n".join(lines)
