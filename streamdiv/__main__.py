from streamdiv.cli.main import main

main()
