"""What several parts of the kit ask of the interpreter and the operating system."""
