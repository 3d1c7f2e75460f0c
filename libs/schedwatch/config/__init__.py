"""The configuration file, as typed settings for each cluster and receiver."""
