"""Running the pool as a service."""
