"""The database and Redis: tables, commits and leases."""
