"""Writer for HTK's Standard Lattice Format (SLF). slf_reader.py describes the syntax.

Words are written on links. HTK moves them to the links' end nodes, so all links that enter a node
have the same word, and !NULL links join the paths of different words.

The field l= is the weighted sum of all scores that have no field of their own, divided by lmscale=,
so that HTK finds the same best path. Where the standard fields would lose information, each link
also has all its named scores in x=, and a comment holds asrlm's JSON header.
"""

import json
import math
import re

from asrlm.lattice.formats.base import FormatWriteOptions, FormatWriter
from asrlm.lattice.formats.common import sum_weighted_scores
from asrlm.lattice.formats.node_times import assign_node_times
from asrlm.lattice.formats.serialisation import build_header
from asrlm.lattice.lattice import Lattice
from asrlm.lattice.paths import EPSILON
from asrlm.utils.arrays import Array
from asrlm.utils.errors import WarnOnce

HEADER_COMMENT_PREFIX = "# asrlm "  # Precedes the JSON header of a lattice whose links have x=.

# The scores with a dedicated SLF field: that link field, and the header field of its weight.
_STANDARD_SCORES = {"acoustic": ("a", "acscale"), "pronunciation": ("r", "prscale")}
_NEEDS_ESCAPE = re.compile(r"""^["']|[\\\x00-\x20\x7f]""")


class SlfWriter(FormatWriter):
    """Writes SLF lattices. HTK reads only one from a file, but asrlm reads any number."""

    def __init__(self, first_lattice: Lattice, options: FormatWriteOptions) -> None:
        self._warn_once = WarnOnce()

    def format_lattice(self, lattice: Lattice) -> str:
        """Return the lattice's header, node and link lines."""
        if lattice.alignments:
            self._warn_once(
                "SLF has no field for Kaldi's transition ids; `format='json'` keeps them"
            )
        start_time = min(float(lattice.arcs.times.min()), 0.0)
        lattice, node_times = assign_node_times(lattice, start_time, has_words_on_nodes=True)
        lm_score_names = lattice.weights.keys() - _STANDARD_SCORES.keys()
        needs_extension = _needs_extension(lattice, lm_score_names)
        link_scores, scales = _convert_scores(lattice, lm_score_names, needs_extension)

        lines = ["VERSION=1.0"]
        if needs_extension:
            lines.append(HEADER_COMMENT_PREFIX + json.dumps(build_header(lattice)))
        if lattice.id:
            lines.append(f"UTTERANCE={_escape_value(lattice.id)}")
        lines.append(" ".join(f"{name}={value:.12g}" for name, value in scales.items()))
        lines.append(f"start=0 end={len(node_times) - 1}")
        lines.append(f"N={len(node_times)} L={len(lattice)}")
        lines += [f"I={node} t={time:.10g}" for node, time in enumerate(node_times.tolist())]
        lines += _format_links(lattice, link_scores, needs_extension)
        return "\n".join([*lines, ""])


def _needs_extension(lattice: Lattice, lm_score_names: set[str]) -> bool:
    """Return whether the standard fields would lose a score or any metadata.

    They suffice only for another toolkit's lattice whose one LM is `graph`.
    """
    if not (lattice.imported and lm_score_names <= {"graph"}):
        return True
    lm_scale = lattice.weights.get("graph", lattice.temperature)
    has_metadata = lattice.reference is not None or lattice.before_rescoring is not None
    return has_metadata or not math.isclose(lattice.temperature, lm_scale)


def _convert_scores(
    lattice: Lattice, lm_score_names: set[str], needs_extension: bool
) -> tuple[dict[str, Array], dict[str, float]]:
    """Return the links' standard scores and the header's scales, both by field name."""
    if lattice.lm_weight > 0:
        lm_scale = lattice.lm_weight
    elif lm_score_names:
        lm_scale = 1.0
    else:
        lm_scale = lattice.temperature  # With no l=, lmscale= only stores the temperature.
    scales = {"lmscale": lm_scale, "wdpenalty": lattice.word_bonus}
    link_scores = {}
    for name, (score_field, scale_field) in _STANDARD_SCORES.items():
        if name in lattice.weights:
            link_scores[score_field] = lattice.get_scores(name)
            scales[scale_field] = lattice.weights[name]
    # wdpenalty= applies once to a link, so l= has the bonus of any further spoken words.
    extra_bonuses = lattice.word_bonus * (lattice.word_counts - (lattice.arcs.word != EPSILON))
    if needs_extension and (lm_score_names or extra_bonuses.any()):
        link_scores["l"] = (sum_weighted_scores(lattice, lm_score_names) + extra_bonuses) / lm_scale
    elif lm_score_names:
        link_scores["l"] = lattice.get_scores("graph")
        scales["lmscale"] = lattice.weights["graph"]
    return link_scores, scales


def _format_links(
    lattice: Lattice, link_scores: dict[str, Array], needs_extension: bool
) -> list[str]:
    """Return a J= line for each arc, with `link_scores` and, if `needs_extension`, x=."""
    arcs = lattice.arcs
    escaped_words = [_escape_value(word) or "!NULL" for word in lattice.words]
    template = "J={} S={} E={} W={}"
    columns = [
        range(len(lattice)),
        arcs.source.tolist(),
        arcs.target.tolist(),
        [escaped_words[word] for word in arcs.word.tolist()],
    ]
    for field, scores in link_scores.items():
        template += f" {field}={{:.12g}}"
        columns.append(scores.tolist())
    if needs_extension and lattice.weights:
        template += " x=" + ",".join(["{:.12g}"] * len(lattice.weights))
        columns += arcs.scores.T.tolist()
    return list(map(template.format, *columns))


def _escape_value(text: str) -> str:
    """Escape backslashes and a leading quote, and write spaces and control characters in octal."""

    def escape_character(match: re.Match[str]) -> str:
        character = match[0]
        return f"\\{character}" if character in "\"'\\" else f"\\{ord(character):03o}"

    return _NEEDS_ESCAPE.sub(escape_character, text)
