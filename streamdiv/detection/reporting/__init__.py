"""Read-only queries of a detector's state."""
