"""Learning from a labelled table."""
