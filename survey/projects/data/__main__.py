"""`python -m survey.projects.data NAME FOLDER` makes one data set, with the project's own packages."""

import random
import sys
import tempfile
from pathlib import Path

from survey.projects.data import media, models, texts

if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    make = (vars(media) | vars(models) | vars(texts))[name]
    random.seed(name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Made aside, since the next survey would take half a data set as it is.
    with tempfile.TemporaryDirectory(dir=folder.parent) as aside:
        make(Path(aside, name))
        Path(aside, name).rename(folder)
