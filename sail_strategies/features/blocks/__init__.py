"""The feature blocks. `base` defines their interface, and `registry` lists them."""
