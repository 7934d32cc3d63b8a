"""Files, their owners and their locks."""
