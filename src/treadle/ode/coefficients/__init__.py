"""The published coefficients of each method."""
