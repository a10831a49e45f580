"""The tool with which a model searches and rereads its own history."""
