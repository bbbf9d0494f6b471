"""`python -m pairsight`, which `torchrun -m` and `accelerate launch -m` need."""

from pairsight.cli.app import main

if __name__ == "__main__":
    main()
