"""The `sparksketch` command. The files in jobs/ run the same commands under spark-submit."""

from __future__ import annotations

from collections.abc import Sequence

from sparksketch.cli.commands import cli


def main(arguments: Sequence[str] | None = None) -> None:
    cli.main(arguments, prog_name="sparksketch")
