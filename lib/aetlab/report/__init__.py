"""Intervals, verdicts, tables and figures."""
