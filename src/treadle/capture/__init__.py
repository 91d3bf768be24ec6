"""Turns the Python values that a kernel reads into fingerprints and run-time data."""
