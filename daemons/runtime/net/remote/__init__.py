"""What a daemon needs once its pool has other hosts. A closed pool imports none of it."""
