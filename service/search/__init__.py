"""Text analysis and vector search, shared by recall and the response cache."""
