"""One module per rule, each with `run(spec, job)`: read the inputs, do the work, write files."""
