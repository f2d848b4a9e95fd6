"""Rule-based conversion of written text to sentences in spoken form, for LM training.

`sentences` is the entry point. It unwraps lines (`layout`), splits sentences, identifies the
English ones (`language`), and expands their abbreviations (`english`) and digits (`quantities`,
`numbers`). `word_lists` holds the data for these rules.

For recognition, `readings` applies the same rules to one written word, and `inverse` reverses them.
"""
