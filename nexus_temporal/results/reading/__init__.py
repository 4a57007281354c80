"""Answers questions about a batch from results.db alone."""
