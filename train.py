"""python train.py model=ppo [KEY=VALUE ...]. `foxhunt train` is the same, from any folder."""

from foxhunt_lit.cli import main

if __name__ == "__main__":
    main("train")
