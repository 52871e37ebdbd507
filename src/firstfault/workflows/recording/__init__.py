"""Run a program once, with every platform armed."""
