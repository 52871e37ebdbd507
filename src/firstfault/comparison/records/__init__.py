"""Compare unordered lists of records, such as the detections of a search."""
