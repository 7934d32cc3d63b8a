"""The collector: keeps the pool's ads and members, and relays matches to the startds. See `core.py`."""
