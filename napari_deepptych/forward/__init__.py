"""Frames from a field, with adjoints."""
