"""A run's sandbox and the snapshots of its files."""
