"""The response cache's tables."""
