"""Runs extractors: parallel work, the per-case cache, and the refitting of learned views."""
