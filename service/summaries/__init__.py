"""Writes and stores each session's summary, as chapters."""
