"""Copies lists, dicts, sets and objects between Python and the heap of a `tr.jit` function.

All the containers of one layout are copied at once, a column at a time. The template of an item is:

- ("number", its parts' dtype, the dtype that Python gets or "", the offset of each part)
- ("array", its dtype's number, an offset or ("constant", n) for each word of its view)
- ("tuple" or "call", the number of its class, its parts), or ("fixed", the number of an object)
- ("either", the offset of a bool, a float, the integer that it is if that holds)
- ("choice", the offset of its tag, its options), or ("reference", a layout's number, an offset)
"""
