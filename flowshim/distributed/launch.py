"""The older launcher, which also passes --local-rank to the script."""

from flowshim.distributed.run import main

if __name__ == "__main__":
    main(pass_local_rank=True)
