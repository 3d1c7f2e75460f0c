"""Gets notices to receivers: routes, queues, sends, and makes good what was lost."""
