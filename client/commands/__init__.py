"""The commands, one `py*` module each, and the parts that only they use."""

import gc

# Imports make many objects and no garbage. At the usual threshold, collecting would take 3 ms of each start.
gc.set_threshold(50_000)
