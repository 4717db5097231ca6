"""Turns loops into plain ops. Start with unroll.py."""
