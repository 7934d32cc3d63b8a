"""What follows a failure: a retry elsewhere, a larger request, or evidence against a machine."""
