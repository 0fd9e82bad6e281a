"""Where to start, and how to find the highest maximum."""
