"""Profiles: lasting facts about a user, quoted from their own messages in any of their sessions."""
