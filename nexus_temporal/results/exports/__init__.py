"""Writes a batch's results in formats that other tools read."""
