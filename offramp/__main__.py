from offramp.cli.main import main

main()
