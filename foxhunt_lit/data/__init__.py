"""From files to bars, features and folds. Only `datamodule` needs torch."""
