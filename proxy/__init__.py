"""Configuration, routing, the web app, the audit log and the command line."""
