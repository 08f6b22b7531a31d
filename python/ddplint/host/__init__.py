"""What is Linux's business: processes, the sandbox, and what a cached result depends on."""
