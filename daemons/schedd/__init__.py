"""The schedd: the queue, its history and events, the claims that it holds, and job policy."""
