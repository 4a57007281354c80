"""Plain Temporal, with the dev server's database in a file."""

import asyncio

import with_temporal

if __name__ == "__main__":
    asyncio.run(with_temporal.main("temporal.db"))
