"""The subcommands: each has a one-line docstring, `add_arguments(parser)` and `run(arguments)`."""
