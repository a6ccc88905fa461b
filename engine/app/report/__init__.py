"""The HTML reports of a study and of a training. Each is one file that needs nothing else."""
