"""A pool's configuration, in HTCondor's config language.

`sources` reads the defaults, the files and the environment into a table of macros. `validation` checks what
the user has set against the `declarations`, and `Config` converts a setting when it is asked for.
"""

from pybatchd.common.config.config import Config
from pybatchd.common.config.load import load_config

__all__ = ["Config", "load_config"]
