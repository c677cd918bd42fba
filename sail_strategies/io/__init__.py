"""Stream files, directories and pipes as batches of typed rows, in time order."""

from .batches import read_batches
from .errors import InputError
from .options import FileOptions, ReaderConfig
from .piece import Piece
from .sources import is_live, list_files
from .table import Table

__all__ = [
    "FileOptions",
    "InputError",
    "Piece",
    "ReaderConfig",
    "Table",
    "is_live",
    "list_files",
    "read_batches",
]
