"""Stacks, results and instruments as files."""
