"""Prepared launches: a list of guards and moves for one signature, which native code runs.

A plan repeats what capture and the launcher do in Python, for values like those that it was made
from. When a guard fails, the launch takes the Python path, which may make another plan.
"""
