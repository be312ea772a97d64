"""Row tile fusion: runs consecutive steps a few rows at a time, so that their intermediates stay in the cache."""
