"""The network IR with its passes, backends and runtime. It imports neither the importer nor TensorFlow."""
