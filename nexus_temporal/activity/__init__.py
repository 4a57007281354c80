"""The I/O behind each step. Runs in activities."""
