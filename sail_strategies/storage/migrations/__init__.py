"""Upgrades the state in older files, as plain data. Live classes contain no code for old files.

- `format1` converts a format-1 file to format-2 plain data.
- `format2` brings a format-2 component to the last layout of that format.
- `format3` converts that layout to the current one. Its docstring explains how to extend it.
- `steps` runs the last two on one component, and `instances` does so inside a pickle.
- `moved` maps the import paths in old pickles to the current ones.
"""
