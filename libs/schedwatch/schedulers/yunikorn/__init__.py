"""Apache YuniKorn 1.5 and later. A request is a job, and its application is its array."""
