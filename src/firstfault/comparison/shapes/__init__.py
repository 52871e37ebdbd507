"""Classify an error: where the wrong values are, how they are wrong, and the usual cause.

A shape is named only if chance would hardly produce it. Otherwise the answer is `scattered` or `other`.
"""
