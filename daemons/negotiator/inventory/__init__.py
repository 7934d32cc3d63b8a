"""What the negotiator knows of the pool: its slots, its schedds, their idle jobs, and which suit which."""
