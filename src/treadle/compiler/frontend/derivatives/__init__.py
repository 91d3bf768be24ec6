"""Derivatives: a call is lowered in place, and its IR is rewritten by `passes/autodiff/`."""
