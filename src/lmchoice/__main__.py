from lmchoice.cli.main import main

main()
