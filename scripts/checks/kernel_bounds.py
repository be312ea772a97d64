"""Run the cases of the tile-edge tests at every size up to --max-size, with guard pages around each buffer.

The last name and size printed identify the case that crashed or failed.
"""

import argparse
import faulthandler

from tests.network.native.builders import TILE_CHOICES
from tests.network.native.cases import CASES
from tests.network.native.guards import assert_in_bounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help="case names; default: all")
    parser.add_argument("--max-size", type=int, default=40)
    parser.add_argument("--tiles", choices=TILE_CHOICES, default="AVX2")
    options = parser.parse_args()
    faulthandler.enable()
    for name in options.names:
        print(name, end="")
        for size in range(1, options.max_size + 1):
            print("", size, end="", flush=True)
            assert_in_bounds(*CASES[name].build_network(size), TILE_CHOICES[options.tiles])
        print()
    print(f"{len(options.names) * options.max_size:,} networks ran without an out-of-bounds access")


if __name__ == "__main__":
    main()
