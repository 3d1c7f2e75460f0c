"""The dashboard and its JSON API. It only reads the store."""
