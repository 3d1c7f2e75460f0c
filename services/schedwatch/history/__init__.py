"""The service that keeps the history."""
