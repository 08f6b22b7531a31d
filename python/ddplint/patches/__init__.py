"""Every name of torch's or a library's that ddplint replaces goes through `registry`."""
