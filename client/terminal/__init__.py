"""Reading a command line, and writing for a person or a script."""
