"""Free replies: what precedes the answer is sampled, and the answer is scored exactly."""
