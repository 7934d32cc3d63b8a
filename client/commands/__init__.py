"""The commands, one `py*` module each, and what they share."""
