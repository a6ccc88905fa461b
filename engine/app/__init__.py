"""What a person calls. The only room of `engine` that may import `nodes` and `models`."""
