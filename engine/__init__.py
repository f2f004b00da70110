"""What runs it: back ends, the decoder, the interpreter and Runtime."""
