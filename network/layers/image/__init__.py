"""Image layers: decoding, resizing, color transforms, box operations and non-maximum suppression."""
