"""The typed messages, one module for each conversation."""
