"""The `ivt` node against Tobii's own I-VT labels in a Pro Lab export: python -m bench.tobii_ivt DATA"""

import argparse
from pathlib import Path

from tests.tobii_labels import compare

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    for name, value in compare(parser.parse_args().data).items():
        print(f"{name:40} {value:.4g}")
