"""The HTTP service behind `sail-strategies serve`. It needs the `serve` extra."""
