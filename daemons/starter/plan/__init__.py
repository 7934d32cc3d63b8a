"""Works out how a job is started: its command line, environment and CPU share. Nothing here starts it."""
