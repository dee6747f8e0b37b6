from aqe_engine.cli import main

main()
