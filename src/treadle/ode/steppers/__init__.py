"""Each kind of method's single step, in the kernel language.

A stepper has `step(tableau, system, interval, y, rate, control)`, which gives a `Step`, and
`dense(tableau, system, interval, y, step)`, which gives the coefficients of a `Curve`.
"""
