"""A live run: a launcher, and one worker for each process that the graph names."""
