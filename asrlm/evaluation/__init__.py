"""Transcript evaluation: error rates, confidence intervals, significance tests and reports."""
