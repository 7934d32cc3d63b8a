"""Moving a job's files, as far as the starter, the shadow and the commands do it alike."""
