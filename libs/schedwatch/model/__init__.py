"""The events that services exchange, and the vocabulary that they share. No I/O."""
