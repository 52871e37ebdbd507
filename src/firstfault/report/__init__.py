"""Render a verdict as terminal text, JSON, Markdown or HTML. This package reads only the model."""
