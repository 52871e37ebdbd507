"""`--against`: compute each operator again on the CPU in a wider type, or (`eager/`) each compiled region eagerly."""
