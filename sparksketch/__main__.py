from sparksketch.cli import main

main()
