"""`python -m profnb.ascend.synthetic FOLDER` writes the bundled samples."""

import argparse
import sys
from pathlib import Path

from profnb.errors import ProfnbError
from profnb.synthetic.samples import write_samples

parser = argparse.ArgumentParser(prog="python -m profnb.ascend.synthetic", description="Write the bundled samples.")
parser.add_argument("folder", type=Path, help="gets one new folder for each sample")
try:
    for truth in write_samples(parser.parse_args().folder).values():
        print(truth.path)
except ProfnbError as error:
    sys.exit(str(error))
