"""Detectors built on torch, with their trainer and kernels."""
