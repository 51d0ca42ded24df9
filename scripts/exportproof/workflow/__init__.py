"""The way in from Snakemake: what the Snakefile and its rules call."""
