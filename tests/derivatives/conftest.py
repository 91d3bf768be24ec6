from emulated_gpu import place  # noqa: F401
