"""results.db: its schema, writing to it and reading from it."""
