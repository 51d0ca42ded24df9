rule checkpoint:
    """Fetch, copy or build one model's checkpoint."""
    input:
        study.inputs("checkpoint"),
    output:
        "results/.receipts/checkpoint/{model}.json",
    log:
        "results/{model}/logs/checkpoint.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=study.memory_mb("checkpoint"),
        platform=study.platform("checkpoint"),
    params:
        step=study.command("checkpoint"),
    shell:
        "{params.step} {log:q}"


rule checkpoints:
    """Target: every checkpoint, after which the workflow runs offline."""
    input:
        study.targets("checkpoint"),
