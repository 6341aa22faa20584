from rsisr.cli import main

main()
