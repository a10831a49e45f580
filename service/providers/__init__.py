"""Calls to model providers, and what is known of each model."""
