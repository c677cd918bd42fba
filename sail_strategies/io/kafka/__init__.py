"""Reads rows and labels from Kafka topics, and writes predictions to one. It needs the `kafka` extra."""
