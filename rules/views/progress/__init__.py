"""What one host shows of its jobs' progress, without looking into their processes."""
