"""Start a program, supervise it, and write its run folder."""
