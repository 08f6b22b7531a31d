import os
import signal

# Tests neither fill the user's cache nor take answers from it; those of the cache turn it back on.
os.environ["DDPLINT_NO_CACHE"] = "1"
# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# `nohup` does the same to the hang-up signal.
signal.signal(signal.SIGHUP, signal.SIG_DFL)
