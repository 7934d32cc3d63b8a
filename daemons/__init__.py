"""One package a daemon, and the runtime that they share."""

import gc
import sys

# While `python -m` imports a package, this is all that it shows of itself.
if sys.argv[:1] == ["-m"]:
    # structlog would load these for its console output, which no daemon uses. That is a sixth of a start.
    sys.modules.update(dict.fromkeys(("rich", "greenlet", "better_exceptions")))  # type: ignore[arg-type]
    # Daemons make few cycles, and at the default of 700 they look for them all the time.
    gc.set_threshold(20_000, 10, 10)
