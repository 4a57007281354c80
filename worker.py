"""Serves this project's tasks and tools. Copy it to start a project; it takes `nexus worker`'s options."""

import sys

from nexus_temporal.cli.main import main

MODULES = ["workflows.word_problems", "workflows.coding", "activities.calculator"]

if __name__ == "__main__":
    main(["worker", *MODULES, *sys.argv[1:]])
