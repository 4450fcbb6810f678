"""Topic scene graphs on the drawn world: the demo, and its version of the published tables."""
