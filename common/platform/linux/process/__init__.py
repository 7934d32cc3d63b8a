"""Starting, watching and signalling processes."""
