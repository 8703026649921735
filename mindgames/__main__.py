from mindgames.cli import main

main()
