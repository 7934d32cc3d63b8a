"""Runs the programs that add attributes to the slots' ads. Only the shell uses them."""
