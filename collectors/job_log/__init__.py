"""What a job's logs say."""
