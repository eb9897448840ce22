from omuaa.cli import main

main()
