"""Finds the earlier words that a turn needs."""
