rule checkpoint:
    """Fetch, copy or build one model's checkpoint."""
    input:
        # No file. But asking is what marks the jobs that are out of date.
        study.needs("checkpoint"),
    output:
        record=update("results/{model}/checkpoint/step.json"),
    log:
        "results/{model}/logs/checkpoint.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=2000,
        platform="any",
    params:
        run_step=study.run_step,
    shell:
        "{params.run_step} checkpoint/{wildcards.model} {log:q}"


rule checkpoints:
    """Target: every checkpoint, after which the workflow runs offline."""
    input:
        study.every(rules.checkpoint.output.record),
