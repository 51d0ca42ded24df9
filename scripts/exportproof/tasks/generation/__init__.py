"""The tasks that generate, and the forms in which their sources are exported."""
