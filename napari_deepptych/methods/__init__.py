"""The reconstruction methods."""
