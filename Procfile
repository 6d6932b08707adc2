web: python -m bot.cli run
