"""Makes a call of Treadle one operator of PyTorch or JAX, whose derivatives are operators again."""
