"""The wire formats. Each one reads a body into views, patches it, and filters replies; none holds any policy."""
