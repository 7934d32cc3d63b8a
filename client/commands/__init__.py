"""The commands, one `py*` module each, and the parts that only they use."""
