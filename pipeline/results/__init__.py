"""What a job leaves: labels, tables, the summary and the run format."""
