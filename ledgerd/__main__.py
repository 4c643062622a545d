from ledgerd.cli import main

main()
