"""What is said about a finished study: on the terminal, as a web page, and for a paper."""
