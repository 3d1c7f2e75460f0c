"""Slurm, through its text commands or through slurmrestd. Both give the same observation."""
