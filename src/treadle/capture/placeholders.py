"""What stands, within a call's arguments, for the arrays that compiled code will differentiate by.

They have a meaning only within `language/placeholders.py:substituting`.
"""

from treadle.capture.arrays import Unusable

_REMEDY = (
    "A library cannot differentiate by what its function has captured. Pass it as an argument."
)


class Placeholder(Unusable):
    def __init__(self, number: int) -> None:
        super().__init__(f"differentiated array {number}", _REMEDY)
        self.number = number


class Holder(Unusable):
    """An instance, a list or a dict, in whose place compiled code gets one of its own."""

    def __init__(self, number: int, instance: object) -> None:
        super().__init__(f"differentiated object {number}", _REMEDY)
        self.number, self.instance = number, instance
