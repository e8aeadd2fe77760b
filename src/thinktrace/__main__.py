from thinktrace.cli.main import main

main()
