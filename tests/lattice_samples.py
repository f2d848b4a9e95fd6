"""Sample lattices in the SLF and Kaldi formats."""

import math
import struct

# One lattice with words on nodes: "cat sat" or "cot sat".
SLF = """VERSION=1.0
UTTERANCE=one
lmscale=14 wdpenalty=-2
N=4 L=4
I=0 t=0.0 W=!NULL
I=1 t=0.5 W=cat
I=2 t=0.5 W=cot
I=3 t=0.9 W=sat
J=0 S=0 E=1 a=-30 l=-1
J=1 S=0 E=2 a=-20 l=-2
J=2 S=1 E=3 a=-5 l=-1
J=3 S=2 E=3 a=-5 l=-1
"""


# Two compact lattices. Kaldi writes a space after each key.
KALDI = """one 
0\t1\t1\t1,30,7_7_8
0\t1\t2\t2,21,7_9_9
1\t2\t3\t1,5,4_4
2\t0.5,0,5

two 
0\t1\t3
1

"""  # noqa: W291


# The symbol table of KALDI.
WORDS = "<eps> 0\ncat 1\ncot 2\nsat 3\n!SIL 4\n"


def pack_lattice(states, arc_type="compactlattice44", start=0):
    """Return a lattice as Kaldi writes it after a key.

    A state is (final weight or None, arcs), an arc is (input, output, weight, target), and a weight
    is (graph cost, acoustic cost, *transition ids).
    """

    def pack_weight(graph_cost, acoustic_cost, *ids):
        costs = struct.pack("<ff", graph_cost, acoustic_cost)
        is_compact = arc_type.startswith("compact")
        return costs + struct.pack(f"<{1 + len(ids)}i", len(ids), *ids) if is_compact else costs

    data = struct.pack("<ii6si", 2125659606, 6, b"vector", len(arc_type)) + arc_type.encode()
    data += struct.pack("<iiqqqq", 2, 0, 3, start, len(states), 0)
    for final_weight, arcs in states:
        data += pack_weight(*final_weight or (math.inf, math.inf)) + struct.pack("<q", len(arcs))
        for *labels, weight, target in arcs:
            data += struct.pack("<ii", *labels) + pack_weight(*weight) + struct.pack("<i", target)
    return data


# The lattices of KALDI in binary form, and their archive.
BINARY_ONE = pack_lattice(
    [
        (None, [(1, 1, (1, 30, 7, 7, 8), 1), (2, 2, (2, 21, 7, 9, 9), 1)]),
        (None, [(3, 3, (1, 5, 4, 4), 2)]),
        ((0.5, 0, 5), []),
    ]
)
BINARY_TWO = pack_lattice([(None, [(3, 3, (0, 0), 1)]), ((0, 0), [])])
BINARY_KALDI = b"one " + BINARY_ONE + b"two " + BINARY_TWO
