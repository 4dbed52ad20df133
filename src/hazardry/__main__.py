"""`python -m hazardry`."""

from hazardry.cli.main import run

run()
