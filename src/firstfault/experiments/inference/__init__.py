"""Statistical estimates from trial counts. Nothing here runs a program."""
