"""Audio input: file readers, resampling, log-mel features and voice activity detection."""
