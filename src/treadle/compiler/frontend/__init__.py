"""Interprets a function's syntax tree over types, leaving typed IR behind.

Calls are inlined and aggregates are taken apart here, so later stages see only scalars.
`entry.lower` is the way in.
"""
