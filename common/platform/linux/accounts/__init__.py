"""Accounts, and the account behind a connection."""
