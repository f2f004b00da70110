"""Getting constrained text from a model: back ends, the decoder, admission, chat templates and the vocabulary."""
