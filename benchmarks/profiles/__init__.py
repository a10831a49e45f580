"""What a returning user's prompt holds, and what it costs. Run `python -m benchmarks.profiles --help`."""
