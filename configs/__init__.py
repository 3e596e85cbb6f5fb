"""Each experiment's default settings, as a YAML file."""
