"""The kinds of machine that kernels compile for: their names, and a back end for each."""
