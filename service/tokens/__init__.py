"""Counts tokens as each model does."""
