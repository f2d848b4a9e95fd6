"""The recognition pipeline: its configuration, its builder and long-form decoding."""
