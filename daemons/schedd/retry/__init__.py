"""What follows a failed run: a retry elsewhere, a larger request, or a report on a black hole machine."""
