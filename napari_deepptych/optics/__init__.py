"""Instruments, frame orders and masks. NumPy only."""
