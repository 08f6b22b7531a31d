import os

# Tests neither fill the user's cache nor take answers from it; those of the cache turn it back on.
os.environ["DDPLINT_NO_CACHE"] = "1"
