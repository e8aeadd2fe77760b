"""Formats, splitting and statistics. Standard library only, and no I/O."""
