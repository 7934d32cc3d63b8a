"""The Linux implementations. Only code that runs on Linux alone imports them directly."""
