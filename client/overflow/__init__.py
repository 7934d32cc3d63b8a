"""pyoverflow, which borrows machines from a Slurm cluster by submitting glideins, called workers here.

A borrowing is one scheduler-universe job, the allocator, which submits and cancels workers. Other commands
know it only through `service_attributes.py`, and import nothing from this folder.
"""
