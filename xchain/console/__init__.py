"""The operator's console: Django's admin, with a dashboard and actions."""
