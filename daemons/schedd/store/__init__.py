"""The queue and its history on disk."""
