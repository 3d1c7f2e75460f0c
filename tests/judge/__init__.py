"""Lets a live scheduler judge the diagnosis: random requests on random clusters, and what it then does with them."""
