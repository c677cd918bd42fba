"""The errors that refuse a file."""


class InputError(ValueError):
    """The file cannot be read. The message gives the location, the cause and the option that helps.

    Parameters
    ----------
    message : str
        The complete message.
    line : int, optional
        The line (or row) of the file that has an invalid cell, counted from 1.
    column : str, optional
        The column of that cell.
    """

    def __init__(self, message: str, line: int | None = None, column: str | None = None) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


class EmptyInputError(InputError):
    """The input has no rows. That is normal for a queue that has had no message since a checkpoint."""


class BadRowsError(InputError):
    """Some rows of a block are invalid, and the block can be read without them.

    Parameters
    ----------
    causes : dict
        A message for the index of each invalid row.
    line, column : optional
        The location of the first invalid cell.
    """

    def __init__(self, causes: dict[int, str], line: int | None = None, column: str | None = None) -> None:
        super().__init__(next(iter(causes.values())), line, column)
        self.causes = causes
