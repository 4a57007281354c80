"""Middleware and span processors that ship with the product. Runs in workflows."""
