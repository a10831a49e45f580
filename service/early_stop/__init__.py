"""Ends a reply at a sentence when the model's token probabilities stay low."""
