"""Finds or branches the session for a request that names a history instead of a session."""
