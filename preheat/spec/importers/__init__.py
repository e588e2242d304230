"""Other people's recipe formats, turned into ours."""
