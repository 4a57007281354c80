"""Configs and datasets: their models, and reading them from files."""
