"""A study on the disk. This room only reads and writes, and starts nothing."""
