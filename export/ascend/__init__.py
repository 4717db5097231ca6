"""Checks and rewrites that make a graph acceptable to Ascend's converters."""
