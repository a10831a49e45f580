"""What model calls cost, who pays for them, and the limits on that."""
