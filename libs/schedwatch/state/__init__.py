"""Stored records that several services share: their keys, types and versions."""
