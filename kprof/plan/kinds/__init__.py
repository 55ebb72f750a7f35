"""The settings of each `kind` of experiment, one file each."""
