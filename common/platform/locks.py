"""Lock files, which show whether a daemon is alive."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.files.locks import (
        lock_for_life,
        lock_holder,
        make_lock_deletable,
        touch_private,
    )
else:
    from pybatchd.common.platform.linux.files.locks import (
        lock_for_life,
        lock_holder,
        make_lock_deletable,
        touch_private,
    )

__all__ = ["lock_for_life", "lock_holder", "make_lock_deletable", "touch_private"]
