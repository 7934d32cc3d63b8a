"""The queue and its history on disk, and the transactions that the core hands over."""
