"""Reduces an observation to a snapshot. It keeps no state, so a repeat gives the same snapshot."""
