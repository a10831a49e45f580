"""Looks into stored sessions and past turns, for operators."""
