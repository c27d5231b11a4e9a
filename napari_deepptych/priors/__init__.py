"""Generators: their networks, training and files."""
