"""asrlm's neural language models: feed-forward, Elman RNN, word LSTM and character LSTM.

A network predicts classes, not words. A word model has one class for each word of its shortlist,
the most frequent training words, and one out-of-shortlist (OOS) class for all other words. A
character model has one for each byte.
"""
