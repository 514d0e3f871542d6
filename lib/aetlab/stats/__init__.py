"""Intervals, and the table of metrics."""
