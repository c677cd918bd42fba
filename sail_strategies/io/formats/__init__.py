"""One reader for each file format. Each yields blocks of raw cells."""
