"""What the starter and the shadow share for working on users' files."""
