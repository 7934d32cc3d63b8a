"""The Windows implementations. Only code that runs on Windows alone imports them directly."""
