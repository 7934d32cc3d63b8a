"""Borrowing a Slurm cluster: the allocator, which is a job of the borrower's, and the worker."""
