"""ddplint as an everyday linter."""
