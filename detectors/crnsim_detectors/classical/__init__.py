"""Detectors built on scikit-learn."""
