"""Loads and runs kernels on NVIDIA GPUs, through the driver API."""
