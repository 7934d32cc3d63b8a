"""Giving files to other accounts, which only a system pool does."""

from collections.abc import Callable
from pathlib import Path

from pybatchd.common.platform.unsupported import refuse_system_pool

changeable_by_others: Callable[..., Path | None] = refuse_system_pool
provide_folder = pass_on_contents = refuse_system_pool
