"""Lets a live Slurm judge the diagnosis: random requests on random clusters, and what Slurm then does with them."""
