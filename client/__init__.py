"""pybatchd, a batch scheduler. docs/python-api.md describes the names below, which are all that is public.

Every command and daemon imports this module, so each name is imported on its first use.
"""

__version__ = "0.1.0"
__all__ = ["AsyncPool", "Dag", "Error", "Event", "Job", "Pool", "Raw", "Submission"]

# Type checkers treat this name as true. Importing it from `typing` would slow every command's start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from pybatchd.api.async_pool import AsyncPool
    from pybatchd.api.dag import Dag
    from pybatchd.api.events import Event
    from pybatchd.api.jobs import Job, Submission
    from pybatchd.api.pool import Error, Pool
    from pybatchd.api.values import Raw
else:
    _MODULES = {
        "AsyncPool": "async_pool",
        "Dag": "dag",
        "Error": "pool",
        "Event": "events",
        "Job": "jobs",
        "Pool": "pool",
        "Raw": "values",
        "Submission": "jobs",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'pybatchd' has no attribute {name!r}")
        from importlib import import_module

        value = globals()[name] = getattr(import_module(f"pybatchd.api.{_MODULES[name]}"), name)
        return value

    def __dir__():
        return [*__all__, "__version__"]
