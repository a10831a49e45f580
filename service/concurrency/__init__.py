"""Helpers for threads, time limits, heartbeats and shared look-ups."""
