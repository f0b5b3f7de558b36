from keyaki.cli import main

main()
