"""Formatting of numbers, events and untrusted text, and the HTML that a model shows in a notebook."""
