"""What a kernel may call, beyond Python's builtins, `math` and NumPy's scalar functions."""
