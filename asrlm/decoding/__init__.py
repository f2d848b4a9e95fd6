"""CTC and transducer decoding: from emissions to transcripts, lattices and forced alignments.

decoder.py        `Decoder`, the public entry point.
options.py        Weights and beams, with their defaults.
validation.py     Checks of the emissions and of the blank index.
graph.py          The decoding graph: labels, LM and vocabulary as the arrays that the search reads.
lexicon.py        Closed vocabularies and lexicons.
token_lm.py       LMs over the acoustic model's labels.
hotword.py        `Hotword`, and its syntax as one line.
hotwords.py       The forms in which hotwords are passed; hotword_files.py reads lists and tables.
context_graph.py  The automaton that matches hotwords; pattern_trie.py builds its arrays.
written_forms.py  The case and punctuation of the output words.
session.py        The Python driver of the search kernel.
transducer.py     `TransducerDecoder`, for TDT and RNN-T models.
streaming.py      Chunk-by-chunk decoding.
search/           The beam-search kernels. Start with search/beam_search.py.
alignment/        Forced alignment.
"""
