"""The values that every layer shares: messages, sessions, options, settings and errors. No I/O."""
