"""From an acquisition to a result."""
