"""Automatic differentiation, as a source transformation of the IR.

`activity.py` finds what varies, and `linearisation.py` gives each operation's partial derivatives.
`forward_mode.py` pushes tangents through them, and `reverse_mode.py` pulls adjoints back. The
result is ordinary IR, so derivatives nest. The front end runs the pass on each region as it closes,
since what follows uses its results.
"""
