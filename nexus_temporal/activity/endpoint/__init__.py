"""Calls to a model's OpenAI-compatible endpoint."""
