"""The stages of `diagnose`: rerun a program, locate the faulty launch, and run trials."""
