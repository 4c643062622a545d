from ledgerd.cli.main import main

main()
