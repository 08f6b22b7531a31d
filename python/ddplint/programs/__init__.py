"""What a rank runs: a job, a script, an archive or a library model, and where its steps end."""
