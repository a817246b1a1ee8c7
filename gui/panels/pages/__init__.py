"""Private: what the inspector shows. Each function fills a form."""
