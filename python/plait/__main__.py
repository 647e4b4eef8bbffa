"""`python -m plait` is the wheel's `plait` command."""

from _plait_command import main

main()
