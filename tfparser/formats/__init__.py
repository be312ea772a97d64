"""Readers of TensorFlow's file formats: GraphDef, SavedModel, MetaGraph and checkpoint, without TensorFlow."""
