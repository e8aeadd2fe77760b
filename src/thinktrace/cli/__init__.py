"""The `thinktrace` command, one module per subcommand."""
