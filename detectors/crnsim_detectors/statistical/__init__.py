"""Detectors that need no labels."""
