"""The manager of one DAG: a scheduler job that submits nodes as their parents end. See `core.py`."""
