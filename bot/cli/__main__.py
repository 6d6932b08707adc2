"""`python -m bot.cli`, for platforms that install the requirements but not the package."""

from bot.cli import main

main()
