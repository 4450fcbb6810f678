"""Times our paths at full size against the plain way of doing the same work."""
