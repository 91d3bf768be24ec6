"""Forward-mode derivatives: the IR of an inlined call is rewritten to carry tangents."""
