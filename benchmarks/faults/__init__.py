"""Load and faults on real processes, and a check of what clients were told against what is stored."""
