"""Integer legalisation: computes Python's unbounded integers in the machine's words.

`demand.py` finds how much of each integer is used (demanded-bits analysis), `magnitudes.py` how
large it can be, and `legalise.py` writes the arithmetic and its overflow checks.
"""
