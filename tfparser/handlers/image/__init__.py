"""Handlers for image decoding, color adjustment, resizing and object detection."""
