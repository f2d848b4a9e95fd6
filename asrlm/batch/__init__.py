"""Batch processing of many recordings: a resumable journal, and local or Ray workers."""
