"""The startd's records, settings, events and context. They decide nothing about slots or runs."""
