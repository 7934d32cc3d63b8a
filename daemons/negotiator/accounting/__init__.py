"""Usage, user priorities and fair share, and the files that keep them across a restart."""
