"""Records what reading an archive rests on: python -m ddplint.host.dependencies OUTPUT ARCHIVE"""

import sys

from ddplint import torch_build
from ddplint.host.dependencies import dependencies

if __name__ == "__main__":
    dependencies.watch([], sys.argv[1])
    dependencies.files.note_read(sys.argv[2])
    torch_build.identity()
    dependencies.begin_job(sys.argv[1])
