"""Dependence analysis between the items of a launch, and what is done about each dependence.

`accesses.py` lists the loads and stores, `ownership.py` proves that two of them keep apart, and
`updates.py` recognises accumulations. `resolve.py` then makes the others atomic, has them checked
at run time (`claims.py`), or leaves them for the launcher to try on a few items (`sketch.py`).
"""
