"""Background jobs: their table, their retries and the worker."""
