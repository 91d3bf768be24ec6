"""Complex arithmetic and functions. None of this is imported until a kernel uses them."""
