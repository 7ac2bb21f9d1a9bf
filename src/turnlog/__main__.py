from turnlog.adapters.cli import main

main()
