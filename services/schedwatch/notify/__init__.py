"""Routes, renders and delivers notices."""
