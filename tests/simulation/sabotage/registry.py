"""The list of planted faults, and the helpers that declare one."""

import functools

from simulation.pool import improvise

SABOTAGES = []


def breaks(guarantee, *kinds, fast_share=0, script=None):
    """Register a planted fault, and the guarantee that it must be seen to break.

    `kinds` are the random faults that expose it soonest. A `script` stages what chance seldom arranges.
    """

    def register(sabotage):
        story = script or functools.partial(improvise, kinds=kinds, fast_share=fast_share)
        SABOTAGES.append((sabotage, guarantee, story))
        return sabotage

    return register


def wrap(patch, owner, name, wrapper):
    """Replace a method by `wrapper`, which gets the original method and then its arguments."""
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: wrapper(original, *arguments))
