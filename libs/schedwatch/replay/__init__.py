"""The past: recordings, and the pipeline run over them."""
