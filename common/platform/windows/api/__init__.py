"""Thin wrappers of the Windows API, which the other folders build on."""
