from preheat.cli.main import main

main()
