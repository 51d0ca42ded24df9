"""One module per runtime. Backends know no task."""
