"""The functions that `tfparser` exports: `load`, `parse`, `inspect`, `verify` and `bench`."""
