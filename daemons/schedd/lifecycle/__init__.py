"""What happens to one job: admission, hold, release and removal, its policies, and the index of its runs."""
