"""The owner's spool folders, which hold checkpoints and the files of jobs submitted with -spool."""
