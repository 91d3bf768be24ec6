"""Lists, dicts, sets and objects on the heap of host code, where they may grow without a limit."""
