"""`python -m profnb`."""

from profnb.cli import main

raise SystemExit(main())
