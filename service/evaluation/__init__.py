"""Scores Longtalk on a data file, through the product's own path."""
