"""Turn evidence (logs, run folders, dumps and results) into a verdict."""
