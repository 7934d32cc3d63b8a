"""Turns the negotiator's matches into claims for schedds."""
