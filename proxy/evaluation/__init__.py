"""Runs an agent directly and through the proxy, and compares the two."""
