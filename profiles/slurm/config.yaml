# Submit every step to Slurm: `snakemake --profile profiles/slurm`, or `exportproof run --profile slurm`.
# The nodes must share the project's folder and its environment. sbatch reads a partition and an
# account from SBATCH_PARTITION and SBATCH_ACCOUNT.
executor: cluster-generic
cluster-generic-submit-cmd: >-
  sbatch --parsable --job-name=exportproof-{rule} --cpus-per-task={threads}
  --mem={resources.mem_mb} --output=.snakemake/slurm-%j.log {resources.sbatch_flags}
cluster-generic-status-cmd: job-status
cluster-generic-cancel-cmd: scancel
jobs: 32
cores: 256
latency-wait: 60
seconds-between-status-checks: 2
default-resources:
  sbatch_flags: "'--no-requeue'"
# Timings need a node to themselves, whatever its size.
set-threads:
  benchmark: 1
set-resources:
  benchmark:
    sbatch_flags: "'--no-requeue --exclusive'"
