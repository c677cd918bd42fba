"""The `sail-strategies` command. Only click is imported until a command has work to do."""

from .commands import main

__all__ = ["main"]
