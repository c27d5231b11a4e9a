"""Checking and refining what the user said about the instrument."""
