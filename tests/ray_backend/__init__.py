"""A package, so that the cluster stops after the last test of this directory."""
