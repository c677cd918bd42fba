"""Saved models: the package's own state as plain data, and libraries' and users' objects as pickles."""
