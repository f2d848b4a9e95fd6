"""Subtitles: `segmentation` groups words into cues, `timing` schedules them, `formats` writes."""
