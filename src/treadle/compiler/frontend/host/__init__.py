"""Host code: the part of a `tr.jit` function that allocates arrays and launches loops over them."""
