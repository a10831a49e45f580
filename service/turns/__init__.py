"""The pipeline that every turn goes through."""
