"""Topic scene graphs: relations in words, ranked by what the picture is about."""
