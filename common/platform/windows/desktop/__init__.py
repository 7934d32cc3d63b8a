"""The owner's keyboard use and load, and the host's sleep."""
