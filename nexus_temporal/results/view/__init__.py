"""The read-only browser view of a batch."""
