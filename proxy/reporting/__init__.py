"""The reading side of the audit: reports, the dashboard, metrics and the console line."""
