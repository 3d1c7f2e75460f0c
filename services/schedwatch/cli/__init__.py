"""The commands, the configuration file, and the wiring of services."""
