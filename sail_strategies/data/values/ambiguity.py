"""The error for values that have two valid interpretations."""


class AmbiguousValueError(ValueError):
    """The values seen so far have two interpretations. Later values may rule one out.

    Parameters
    ----------
    message : str
        The column, an example value and its interpretations.
    advice : str, default=""
        A sentence that names the command-line option that resolves the ambiguity.
    """

    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(message)
        self.advice = advice
