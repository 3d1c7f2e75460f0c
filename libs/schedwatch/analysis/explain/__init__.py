"""Puts a diagnosis into words. "It" is the job."""
