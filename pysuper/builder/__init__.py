"""Graphs written by hand, an operator at a time, under Mirage's names. See docs/mirage.md."""
