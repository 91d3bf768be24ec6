"""Derivatives of a solve, for `tr.grad` and `tr.jvp`, by the discrete adjoint of its steps.

The problem is solved again with one tangent in a random direction, so that error control also
covers what the gradient sees and the state does not. The steps go on a tape, which a second kernel
sweeps backward. A sweep over a solve with a given tangent gives second derivatives.
"""
