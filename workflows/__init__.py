"""Ready-to-run tasks and agents. This is workflow code."""
