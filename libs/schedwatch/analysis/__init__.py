"""What an observation shows. No I/O."""
