"""From an idle job to the end of its run: autoclusters, demand, claims, starting runs, and their reports."""
