"""The compact acoustic model: a small convolutional CTC network, and its training from scratch."""
