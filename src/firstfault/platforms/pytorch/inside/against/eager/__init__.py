"""`--against eager`: each compiled region is run again eagerly, on copies of the inputs that it had."""
