"""Answers to an operator's questions, as data and as words. Pure; the commands print them."""
