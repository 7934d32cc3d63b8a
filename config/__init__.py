"""Shipped defaults and templates, in the config language."""
