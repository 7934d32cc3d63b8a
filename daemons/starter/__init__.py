"""The starter: spawns, measures and reaps the jobs of one account, and keeps their sandboxes."""
