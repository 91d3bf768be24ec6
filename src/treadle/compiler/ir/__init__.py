"""The typed, structured intermediate representation. `nodes.py` is its grammar."""
