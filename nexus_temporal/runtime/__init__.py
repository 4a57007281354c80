"""The tree of nodes inside a run, and its events. Plain asyncio, with no I/O."""
