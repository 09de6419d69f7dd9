"""The rewriting methods as plain logic: no HTTP, no torch, no storage driver."""
