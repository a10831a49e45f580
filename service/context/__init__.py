"""Builds the best prompt within a budget, and its report. No I/O."""
