# Snakemake's own lock outlives a `kill -9` and blocks the next run. The workflow holds a lock that
# the kernel releases instead.
nolock: true
rerun-incomplete: true
# Content keys decide what is stale. The other triggers would only start jobs that find it cached.
rerun-triggers: [mtime]
keep-going: true
scheduler: greedy
# The gate then runs inside Snakemake, which saves a run with nothing to do a second start.
force-use-threads: true
# Each step prints its own progress, and with `rules` here the workflow leaves out the rest of
# Snakemake's routine lines. `progress` would also silence --dry-run.
quiet: [rules, host]
