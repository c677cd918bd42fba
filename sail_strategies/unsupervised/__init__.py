"""Anomaly detection and clustering: the models that the strategies serve when rows need no labels."""
