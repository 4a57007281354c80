"""One execution of a task against its journal. Runs in workflows, and offline for replay."""
