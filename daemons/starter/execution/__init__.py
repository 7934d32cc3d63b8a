"""Carries out one run: starts its program, monitors it, and collects its result."""
