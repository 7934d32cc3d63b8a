"""How the simulation reports a broken guarantee."""

import traceback


class ViolationError(Exception):
    """A guarantee was broken. The message begins with its name."""

    def __init__(self, guarantee, details):
        super().__init__(f"{guarantee}: {details}")
        self.guarantee = guarantee


def validate(who, core):
    """Have a core check its own indexes. A process that has no core passes None."""
    try:
        if core is not None:
            core.validate()
    except AssertionError:
        raise ViolationError("valid state", f"{who} is inconsistent:\n{traceback.format_exc()}") from None
