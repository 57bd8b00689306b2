"""Labelled windows from simulated networks, and the training and calibration that use them."""
