"""Small helpers that need only the standard library, and that every other package may import."""
