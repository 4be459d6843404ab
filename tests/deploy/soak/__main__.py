"""Mixed load, under which every answer must be right. With small requests memory and descriptors
must stay flat. With more than --max-memory can hold, resident memory must stay within it."""

import argparse
import sys

from deploy.soak.flat import stays_flat
from deploy.soak.limit import stays_within_limit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15, help="of small requests")
    parser.add_argument("--heavy-minutes", type=float, help="of large ones; a fifth as long")
    args = parser.parse_args()
    heavy_minutes = args.minutes / 5 if args.heavy_minutes is None else args.heavy_minutes
    parts = (stays_within_limit, heavy_minutes), (stays_flat, args.minutes)
    faults = [part(minutes * 60) for part, minutes in parts if minutes]
    return "; ".join(filter(None, faults)) or None


sys.exit(main())
