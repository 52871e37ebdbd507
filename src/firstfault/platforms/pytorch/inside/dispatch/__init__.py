"""Observe each operator through a dispatch mode, with its operands and call site."""
