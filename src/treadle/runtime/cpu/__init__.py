"""Loads and runs kernels on the CPU."""
