"""Handlers for string ops and tf.train.Example parsing."""
