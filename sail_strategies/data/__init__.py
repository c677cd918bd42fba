"""Batches and their schema, bounded stores of rows, file readers and generated streams."""
