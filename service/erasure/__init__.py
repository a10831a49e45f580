"""Erases messages, sessions and users, with all that was made from them."""
