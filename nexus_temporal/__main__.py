"""`python -m nexus_temporal` is the `nexus` command."""

from nexus_temporal.cli.main import main

main()
