from tracewake.cli import main

main()
