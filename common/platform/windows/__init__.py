"""On Windows, each module here takes the place of the one with its name in the folder above."""
