"""A pool's configuration, in HTCondor's config language."""

from pybatchd.common.config.config import Config
from pybatchd.common.config.load import load_config

__all__ = ["Config", "load_config"]
